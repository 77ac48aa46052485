from sim.bench.jobs import measure_jobs
from sim.bench.owner import measure_preemption


def test_the_benchmark_of_jobs_moves_every_byte_that_it_times(rig):
    assert measure_jobs(2, 1, 2)["copied_mb"] == 2


def test_the_benchmark_of_preemption_sees_the_notice_pass(rig, compiler):
    found = measure_preemption(1)
    assert found["game_to_job_gone_median_s"] > found["notice_s"] > 0
