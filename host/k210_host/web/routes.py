"""The page's files and its API. docs/internals/web.md lists the calls."""

import time
from importlib import resources
from typing import Annotated, Literal, TypeVar

import msgspec
from flask import Flask, Response, abort, jsonify, request
from msgspec import Meta, Struct
from werkzeug.exceptions import HTTPException

from k210_host.base.errors import HostError, InputError
from k210_host.base.label_names import means_background, name_key
from k210_host.base.limits import MAX_LABEL_CHARS
from k210_host.base.text import one_line
from k210_host.bundle.manifest import Label
from k210_host.operations.follow import Follower
from k210_host.operations.watch import Watcher
from k210_host.web import answers
from k210_host.web.access import guard
from k210_host.web.alike import Grouper
from k210_host.web.answers import Json
from k210_host.web.teaching import Teacher

_MOST_EVENTS = 500
_MOST_PHOTOS_IN_LESSON = 30
_LARGEST_ID = 2**53
# Windows' registry may call a script text/plain, which browsers then refuse to run.
_MEDIA_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

Name = Annotated[str, Meta(max_length=MAX_LABEL_CHARS)]
Keys = Annotated[list[Annotated[int, Meta(ge=0, le=_LARGEST_ID)]], Meta(min_length=1, max_length=_MOST_EVENTS)]
Body = TypeVar("Body", bound=Struct)


class _Events(Struct):
    keys: Keys


class _Naming(Struct):
    keys: Keys
    label: Name
    zh: Name = ""


class _Count(Struct):
    label: Name
    count: Annotated[int, Meta(ge=0, le=9999)]
    zh: Name = ""
    add: bool = False


class _Teaching(Struct):
    label: Name
    zh: Name = ""
    board: int = 0


class _Mode(Struct):
    mode: Literal["in", "out", "pause"]
    board: int | None = None


class _Answer(Struct):
    answer: Literal["teach", "undo", "update", "close"]


def create_app(watcher: Watcher, teacher: Teacher, secret: str | None) -> Flask:
    app = Flask(__name__, static_folder=None)
    guard(app, secret)
    _add_files(app)
    _add_readings(app, watcher, teacher)
    _add_changes(app, watcher, teacher)

    @app.errorhandler(HostError)
    def refused(error: HostError) -> tuple[Json, int]:
        return {"error": str(error)}, 400

    @app.errorhandler(HTTPException)
    def failed(error: HTTPException) -> tuple[Response, int]:
        is_call = request.path.startswith("/api/")
        answer = jsonify(error=error.description) if is_call else Response(error.description, mimetype="text/plain")
        return answer, error.code or 500

    return app


def _add_files(app: Flask) -> None:
    folder = resources.files(__package__) / "static"
    files = {file.name: file.read_bytes() for file in folder.iterdir() if file.name.rpartition(".")[2] in _MEDIA_TYPES}

    @app.get("/")
    @app.get("/static/<name>")
    def file(name: str = "index.html") -> Response:
        return Response(files.get(name) or abort(404), mimetype=_MEDIA_TYPES[name.rpartition(".")[2]])


def _add_readings(app: Flask, watcher: Watcher, teacher: Teacher) -> None:
    store, grouper = watcher.store, Grouper(watcher.store)

    @app.get("/api/stock")
    def stock() -> Json:
        return {"items": [{"label": one.label, "label_zh": one.label_zh, "count": one.count} for one in store.stock()]}

    @app.get("/api/pantry")
    def pantry() -> Json:
        limit = min(max(request.args.get("events", 10, int), 1), _MOST_EVENTS)
        obstacle, unknown = teacher.obstacle(), store.unknown()
        groups = [[event] for event in unknown] if obstacle else grouper.groups(unknown, teacher.bundle)
        return {
            "now": time.time(),
            "stock": [answers.stock_json(food) for food in store.stock()],
            "events": answers.history_json(store, limit),
            "unknown": [[answers.event_json(event) for event in group] for group in groups],
            "foods": [{"label": food.en, "zh": food.zh} for food in answers.known_foods(watcher)],
            "lessons": msgspec.to_builtins(teacher.lessons()),
            "cannot_teach": obstacle,
            "notes": store.notes[:5],
        }

    @app.get("/api/live")
    def live() -> Json:
        shown = request.args.get("board", 0, int)
        return {"boards": [answers.board_json(board, at == shown) for at, board in enumerate(watcher.boards)]}

    @app.get("/api/camera/<int:number>")
    def camera(number: int) -> Response:
        view = _board(watcher, number).camera() or abort(404, "the board has sent no picture yet")
        return Response(view.jpeg, mimetype="image/jpeg")

    @app.get(f"/api/pictures/<int(max={_LARGEST_ID}):key>")
    def picture(key: int) -> Response:
        kept = store.picture(key) or abort(404, "that event has no picture")
        return Response(kept.thumbnail(), mimetype="image/jpeg")


def _add_changes(app: Flask, watcher: Watcher, teacher: Teacher) -> None:
    store = watcher.store

    def teach_from(keys: list[int], label: Label | None) -> None:
        pictures = [picture for picture in map(store.picture, keys) if picture and picture.box]
        if pictures and not teacher.obstacle():
            teacher.teach(label, pictures[:_MOST_PHOTOS_IN_LESSON])

    @app.post("/api/mode")
    def mode() -> Json:
        body = _body(_Mode)
        (watcher if body.board is None else _board(watcher, body.board)).set_mode(body.mode)
        return {}

    @app.post("/api/undo")
    def undo() -> Json:
        for event in [store.event(key) for key in _body(_Events).keys]:
            store.undo(event.id)
        return {}

    @app.post("/api/restore")
    def restore() -> Json:
        for event in [store.event(key) for key in _body(_Events).keys]:
            store.name(event.id, event.label or "", event.label_zh)
        return {}

    @app.post("/api/name")
    def name() -> Json:
        body = _body(_Naming)
        food = _food(watcher, body.label, body.zh)
        for event in [store.event(key) for key in body.keys]:
            store.name(event.id, food.en, food.zh or "")
        teach_from(body.keys, food)
        return {}

    @app.post("/api/not-food")
    def not_food() -> Json:
        undo()
        teach_from(_body(_Events).keys, None)
        return {}

    @app.post("/api/count")
    def count() -> Json:
        body = _body(_Count)
        food = _food(watcher, body.label, body.zh)
        present = sum(max(one.count, 0) for one in store.stock() if one.label == food.en) if body.add else 0
        store.set_count(food.en, present + body.count, food.zh or "")
        return {}

    @app.post("/api/teach")
    def teach() -> Json:
        body = _body(_Teaching)
        if obstacle := teacher.obstacle():
            raise InputError(obstacle)
        teacher.teach_live(_food(watcher, body.label, body.zh), _board(watcher, body.board))
        return {}

    @app.post("/api/lessons/<int:number>")
    def answer(number: int) -> Json:
        teacher.answer(number, _body(_Answer).answer)
        return {}


def _body(kind: type[Body]) -> Body:
    try:
        return msgspec.json.decode(request.get_data(), type=kind)
    except (ValueError, RecursionError) as error:
        raise InputError(f"the request cannot be read: {error}") from error


def _board(watcher: Watcher, number: int) -> Follower:
    return watcher.boards[number] if 0 <= number < len(watcher.boards) else abort(404, "there is no such board")


def _food(watcher: Watcher, name: str, zh: str) -> Label:
    """The known food that has this name in any spelling or either language, else a new one."""
    name, zh = " ".join(name.split()), " ".join(zh.split())
    if not name_key(name) or one_line(name + zh) != name + zh:
        raise InputError("a name is one line of printable text")
    if means_background(name):
        raise InputError(f'{name} stands for no food at all; choose another name, or "Not a food"')
    foods = answers.known_foods(watcher)
    same = [food for food in foods if name_key(food.en) == name_key(name)]
    for food in same or [food for food in foods if name_key(food.zh or "") == name_key(name)]:
        return Label(food.en, food.zh or zh or None)
    for food in foods:
        if zh and name_key(zh) in (name_key(food.en), name_key(food.zh or "")):
            raise InputError(f"{zh} is the name of {food.en} already")
    return Label(name, zh or None)
