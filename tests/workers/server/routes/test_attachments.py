"""Attachments through the REST routes and both protocols."""

import json
from base64 import b64encode
from uuid import uuid4

import pytest
from ag_ui.core import Event
from fastapi import FastAPI
from pydantic import TypeAdapter

from helix_temporal import Agent, Attachment, tool
from helix_temporal.testing import ScriptedModel, call
from helix_workers.server import create_app
from tests.support.samples import CHART, PHOTO, REPORT


@tool
def plot() -> Attachment:
    return CHART


def name_files(request):
    return " ".join(file.name for m in request.messages for file in m.attachments)


def plotter():
    return Agent("a", model=ScriptedModel(call("plot"), name_files), tools=[plot])


def base64(file):
    return b64encode(file.data).decode()


def inline(file):
    return {"name": file.name, "media_type": file.media_type, "data": base64(file)}


async def output(http, path, **body):
    started = (await http.post(f"/api/sessions{path}", json=body)).json()
    result = await http.get(f"/api/sessions/s/runs/{started['run_id']}/result")
    return result.json()["output"]


async def test_files_are_sent_inline_and_read_back_by_reference(serve, site):
    helix = await serve(plotter())
    http = await site(helix, authenticate=lambda request: request.headers.get("x-user", "ada"))
    page = Attachment(b"<h1>Hello</h1>", "image/png", "page.png")
    message = ["Look", inline(PHOTO), inline(page)]

    said = await output(http, "", agent="a", session_id="s", message=message)

    assert said == "photo.png page.png chart.png"
    _, *shown = (await http.get("/api/sessions/s")).json()["messages"][0]["parts"]
    assert [(p["name"], p["size"], "data" in p) for p in shown] == [
        (file.name, len(file.data), False) for file in (PHOTO, page)
    ]
    paths = [f"/api/sessions/s/attachments/{part['ref']['digest']}" for part in shown]
    served = [await http.get(path) for path in paths]
    assert [
        (r.content, r.headers["content-type"], r.headers["content-disposition"]) for r in served
    ] == [
        (PHOTO.data, "image/png", "inline"),
        (page.data, "application/octet-stream", "attachment"),
    ]
    assert {r.headers["x-content-type-options"] for r in served} == {"nosniff"}
    assert (await http.get(paths[0], headers={"x-user": "bob"})).status_code == 404
    assert (await http.get(f"/api/sessions/s/attachments/{'0' * 64}")).status_code == 404
    whole = (await http.get("/api/sessions/s/messages?whole=true")).json()
    assert whole["messages"][0]["parts"][1]["data"] == base64(PHOTO)
    edited = await output(http, "/s/edit", message_index=0, text=[inline(REPORT)])
    assert edited == "report.pdf chart.png"


async def test_a_bad_file_is_refused_with_the_reason_and_creates_nothing(serve, site):
    http = await site(helix := await serve(plotter()))
    for change, reason in [
        ({"data": "é"}, "not base64"),
        ({"data": ""}, "is empty"),
        ({"media_type": "png"}, "needs a media type"),
        ({"url": "photo.png"}, "file.url"),
    ]:
        body = {"agent": "a", "message": ["Look", inline(PHOTO) | change]}
        refusal = await http.post("/api/sessions", json=body)
        assert refusal.status_code == 422 and reason in refusal.json()["error"]["message"]
    assert await helix.sessions() == []


class AgUi:
    path = "/in/api/ag-ui/a"

    def message(self, file, url=None):
        source = {"type": "url" if url else "data", "value": url or base64(file)}
        source["mimeType"] = file.media_type
        part = {"type": "image", "source": source, "metadata": {"filename": file.name}}
        return {"id": "m", "role": "user", "content": [part]}

    def body(self, message, again=False):
        props = {"forwardedProps": {"regenerate": again}}
        return {"threadId": "s", "runId": uuid4().hex, "messages": [message]} | props

    def links(self, messages):
        TypeAdapter(Event).validate_python({"type": "MESSAGES_SNAPSHOT", "messages": messages})
        [chart] = messages[2]["metadata"]["helix"]["attachments"]
        return messages[0]["content"][0]["source"]["value"], chart["url"]


class AiSdk:
    path = "/in/api/ai-sdk/a"

    def message(self, file, url=None):
        url = url or f"data:{file.media_type};base64,{base64(file)}"
        part = {"type": "file", "mediaType": file.media_type, "filename": file.name, "url": url}
        return {"id": "m", "role": "user", "parts": [part]}

    def body(self, message, again=False):
        trigger = "regenerate-message" if again else "submit-message"
        return {"id": "s", "messages": [message], "trigger": trigger, "messageId": "m"}

    def links(self, messages):
        [chart] = messages[1]["parts"][1]["resultProviderMetadata"]["helix"]["attachments"]
        return messages[0]["parts"][0]["url"], chart["url"]


@pytest.mark.parametrize("speak", [AgUi(), AiSdk()], ids=["ag-ui", "ai-sdk"])
async def test_a_chat_sends_a_file_and_gets_a_link_that_it_may_send_back(serve, site, speak):
    helix = await serve(plotter())
    app = FastAPI()
    app.mount("/in", create_app(helix))
    http = await site(app)

    async def say(message, **how):
        """The stream, the reply, and how many runs there have been."""
        stream = (await http.post(speak.path, json=speak.body(message, **how))).text
        session = helix.session("s")
        return stream, (await session.messages())[-1].text, len(await session.runs())

    stream, *first = await say(speak.message(PHOTO))
    assert first == ["photo.png chart.png", 1]
    shown = (await http.get(f"{speak.path}/s/messages")).json()["messages"]
    photo, chart = speak.links(shown)
    assert [(await http.get(link)).content for link in (photo, chart)] == [PHOTO.data, CHART.data]
    assert chart in stream and base64(PHOTO) not in stream + json.dumps(shown)

    assert (await say(speak.message(PHOTO)))[2] == 1
    assert (await say(shown[0], again=True))[1:] == ("photo.png chart.png", 2)
    assert (await say(speak.message(REPORT)))[1:] == ("report.pdf chart.png", 3)
    elsewhere = speak.message(PHOTO, str(http.base_url.join("/photo.png")))
    refusal, _, runs = await say(elsewhere)
    assert "fetches no URL" in refusal and runs == 3
