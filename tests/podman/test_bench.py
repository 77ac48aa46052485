from sim.bench.jobs import measure_jobs


def test_the_benchmark_of_jobs_moves_every_byte_that_it_times(rig):
    assert measure_jobs(2, 1, 2)["copied_mb"] == 2
