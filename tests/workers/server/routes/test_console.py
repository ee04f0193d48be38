"""How the console's files are served."""

from helix_workers.server import create_app


def unconnected():
    raise AssertionError("The files need no client.")


async def test_the_files_need_no_token_and_carry_the_policy(site):
    http = await site(create_app(unconnected, console=True, token="secret"))

    page, script = await http.get("/"), await http.get("/console/main.js")
    again = await http.get("/console/main.js", headers={"If-None-Match": script.headers["etag"]})

    assert page.headers["content-security-policy"].startswith("default-src 'none'")
    assert script.headers["content-type"].startswith("text/javascript")
    assert again.status_code == 304
    assert (await http.get("/console/..%2Fapp.py")).status_code == 404


async def test_there_is_no_console_unless_it_is_asked_for(site):
    http = await site(create_app(unconnected))

    assert (await http.get("/")).status_code == 404
