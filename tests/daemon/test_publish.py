import httpx

from sim.market import offer


def test_the_book_is_published_searched_and_priced(daemon):
    node = daemon().up("--publish", "127.0.0.1:0", "--market", "lab")
    url = node.status["publish"]
    assert "book is empty" in node.run("search").stderr
    node.sell([offer(usd="0.4"), offer("A10", "0.6")], "--label", "os=linux")
    with httpx.Client(base_url=url, trust_env=False) as public:
        first = public.get("/.well-known/opengpu.json")
        assert first.json()["provider"] == {"name": "lab", "web": url}
        assert (len(first.json()["offers"]), first.json()["gpumarket"]["complete"]) == (2, True)
        assert public.get("/.well-known/openserver.json").content == first.content
        assert (
            public.get(node.status["api"] + "/.well-known/opengpu.json").json()["offers"]
            == first.json()["offers"]
        )
        for path in ("/v1/status", "/openapi.json", "/docs"):
            assert public.get(path, headers=node.http().headers).status_code == 404

        again = {"if-none-match": first.headers["etag"]}
        assert public.get("/.well-known/opengpu.json", headers=again).status_code == 304
        node.client.unsell("a10")
        later = public.get("/.well-known/opengpu.json", headers=again).json()
        assert len(later["offers"]) == 1 and later["updated"] > first.json()["updated"]
        assert "gpumarket up --join" in public.get(later["provider"]["web"]).text

    rows = node.json("search", "--from", url, "--with-market", "--use", "os=linux")
    assert [(row["usd_per_hour"], row["source"]) for row in rows] == [("0.400000", None), ("0.400000", url)]
    assert "1 matches at 0.40 and up" in node.run("rent", "--max-price", "0.1", code=1).stderr
    assert [row["median_usd"] for row in node.json("prices", "--gpu", "4090", "--history", "1d")] == [
        "0.400000"
    ]
