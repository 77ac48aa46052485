def test_a_named_token_is_shown_no_path_of_the_home(pair):
    agent, home = pair.token("buy"), str(pair.buyer.home.path)
    order = {"gpu": "H100", "image": "python:3.12", "outputs": "staged:results"}
    bid = agent.post("/v1/bids", json=order).json()
    assert bid["order"] == order and home in pair.owner.get(f"/v1/bids/{bid['id']}").text
    for path in ("bids", f"bids/{bid['id']}", "jobs", "status"):
        answer = agent.get(f"/v1/{path}")
        assert answer.is_success and home not in answer.text
    with agent.stream("GET", "/v1/events?kinds=bid&current=true") as events:
        assert "staged:results" in next(line for line in events.iter_lines() if bid["id"] in line)
    agent.delete(f"/v1/bids/{bid['id']}")
