"""The shared cache, against real servers."""

import importlib.util
import os
import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pipeline.nvcc.compiler import Compiler
from pipeline.store.cache import Cache
from pipeline.store.folder import Folder, seal
from pipeline.store.setup import CacheSettings, open_store
from pipeline.system import files
from pipeline.system.files import Scratch
from tests.support.launching import Bench
from tests.support.projects import FILL, LEAN, LEAN_LIBRARY, NVCC, Project, require
from tests.support.servers import free_port, running

pytestmark = pytest.mark.nvcc

SECRET = "s3cret-word"


@pytest.fixture(autouse=True)
def opendal():
    require(importlib.util.find_spec("opendal"), "OpenDAL")


@pytest.fixture(params=["redis", "s3", "webdav", "folder"])
def server(request, tmp_path):
    """The environment that reaches it."""
    port, data = free_port(), tmp_path / "data"
    (data / "bucket").mkdir(parents=True)
    address = f"127.0.0.1:{port}"
    rclone = ["rclone", "--config", os.devnull, "serve", request.param, data, "--addr", address]
    aws = {
        "ENDPOINT_URL": f"http://{address}",
        "ACCESS_KEY_ID": "tester",
        "SECRET_ACCESS_KEY": SECRET,
        "EC2_METADATA_DISABLED": "true",
    }
    cmd, url, env = {
        "redis": (
            ["redis-server", "--bind", "127.0.0.1", "--port", port, "--requirepass", SECRET],
            f"redis://:{SECRET}@{address}/1",
            {},
        ),
        "s3": (
            [*rclone, "--auth-key", f"tester,{SECRET}"],
            "s3://bucket/prefix",
            {f"AWS_{k}": v for k, v in aws.items()},
        ),
        "webdav": (
            [*rclone, "--user", "me", "--pass", SECRET],
            f"webdav://{address}/bucket",
            {"WEBDAV_USERNAME": "me", "WEBDAV_PASSWORD": SECRET},
        ),
        "folder": (None, str(data), {}),
    }[request.param]
    with ExitStack() as stack:
        if cmd:
            require(shutil.which(cmd[0]), cmd[0])
            stack.enter_context(running(cmd, tmp_path / "server", port))
        yield env | {"KP_REMOTE": url}


def clone(tmp_path, name, env, source=FILL):
    project = Project(tmp_path / name).sources(LEAN_LIBRARY, fill=source)
    project.env |= env
    return project


def test_a_new_clone_starts_no_compiler_and_no_secret_shows(server, tmp_path):
    first, second = clone(tmp_path, "first", server), clone(tmp_path, "second", server)
    shown = first.doit("compile", "debug=1").output
    run = second.doit("compile", "debug=1")
    assert run.stages("run") == {}
    assert "$ " not in run
    assert "warning" not in shown + run.output
    assert second.contents("build/src") == first.contents("build/src")
    shown += first.doit("report").output + first.doit("doctor").output

    second.doit("clean")
    assert "remote entry" not in second.doit("compile").stages("cached")  # the local cache is in front
    if "://" in server["KP_REMOTE"]:
        wrong = clone(tmp_path, "wrong", {name: value.replace(SECRET, f"{SECRET}x") for name, value in server.items()})
        refused = wrong.doit("compile").output
        assert refused.count("warning: the shared cache") == 1
        shown += refused
    assert SECRET not in shown
    assert not any(SECRET.encode() in data for data in (first.contents("build") | first.contents("cache")).values())


def test_read_only_damage_and_two_versions_of_a_file(tmp_path):
    env = {"KP_REMOTE": str(tmp_path / "remote")}
    clone(tmp_path, "reader", env).doit("compile", "remote_mode=read-only")
    assert list(tmp_path.glob("remote/**/*.kp")) == []

    edited = FILL.replace("1.0f", "2.0f")
    old, new = clone(tmp_path, "old", env), clone(tmp_path, "new", env, edited)
    old.doit("compile")
    new.doit("compile")
    # Its own manifest has only the old version, and the remote's has both.
    assert old.sources(LEAN_LIBRARY, fill=edited).doit("compile").stages("run") == {}
    assert clone(tmp_path, "third", env).doit("compile").stages("run") == {}

    for path in tmp_path.glob("remote/**/*.kp"):
        path.write_bytes(path.read_bytes()[:-1])
    damaged = clone(tmp_path, "damaged", env, edited)
    assert damaged.doit("compile").stages("run")["cicc"] == 1
    assert damaged.contents("build/src") == new.contents("build/src")


@pytest.mark.slow
def test_a_whole_library_hits_with_the_toolkit_at_another_path(tmp_path, shared_cache, emulator_cache):
    shutil.copytree(emulator_cache, tmp_path / "remote")
    root = Compiler(NVCC, Cache(Folder(shared_cache, 1 << 40)), Scratch(tmp_path), None).toolchain().root
    subprocess.run(["cp", "-a", "--reflink=auto", f"{root}/.", tmp_path / "toolkit"], check=True)
    first, second = (clone(tmp_path, name, {"KP_REMOTE": str(tmp_path / "remote")}).sources().op() for name in "ab")
    first.doit(f"nvcc={root}/bin/nvcc")
    assert second.doit(f"nvcc={tmp_path}/toolkit/bin/nvcc").stages("run") == {}
    assert second.contents() == first.contents()
    shutil.rmtree(tmp_path / "toolkit")


def test_an_entry_cannot_name_a_file_outside_the_cache(tmp_path):
    key = "../../escaped"
    files.write(tmp_path / "remote/deep/er" / f"v1/{key[:2]}/{key}.kp", seal(key, {"data": b"x"}))
    assert (
        open_store(CacheSettings(tmp_path / "local/deep/er", 1 << 20, str(tmp_path / "remote/deep/er"))).get(key)
        is None
    )
    assert not (tmp_path / "local").exists()


@pytest.mark.parametrize("state", ["down", "silent"])
@pytest.mark.parametrize("scheme", ["redis", "webdav"])
def test_a_remote_that_does_not_answer_costs_one_warning(tmp_path, scheme, state):
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        if state == "silent":
            listener.listen(100)
        project = clone(tmp_path, "p", {"KP_REMOTE": f"{scheme}://127.0.0.1:{listener.getsockname()[1]}"})
        assert project.doit("compile").output.count("warning: the shared cache") == 1


def test_kp_nvcc_shares_too_and_warns_once_for_a_whole_build(tmp_path):
    def bench(name, remote):
        made = Bench(tmp_path / name, tmp_path / f"{name} cache")
        made.env = {"KP_REMOTE": remote, "KP_BASE_DIR": str(made.root)}
        made.write("k.cu", FILL)
        return made

    args = ["-c", "k.cu", "-arch=sm_80", *LEAN, "-o", "out/k.o"]
    first, second = (bench(name, str(tmp_path / "remote")) for name in "ab")
    made = first.launch(*args)
    assert second.launch(*args) == made
    assert second.ran == {}
    assert first.launch(*args) == made
    offline = bench("c", f"redis://127.0.0.1:{free_port()}")
    assert offline.launch(*args, "-DA").stderr.count("warning") == 1
    assert "warning" not in offline.launch(*args, "-DB").stderr


def test_a_bad_url_is_an_error_without_its_password(project):
    run = project.sources(fill=FILL).fails(f"remote=ftp://me:{SECRET}@127.0.0.1/x")
    assert "use redis://" in run
    assert SECRET not in run


def test_a_slow_remote_is_given_up(tmp_path):
    class Slow(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            time.sleep(1.5)
            self.send_error(404)

    asked = []
    with ThreadingHTTPServer(("127.0.0.1", 0), Slow) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            env = {"KP_REMOTE": f"http://127.0.0.1:{server.server_port}", "KP_REMOTE_MODE": "read-only"}
            run = clone(tmp_path, "p", env).doit("compile")
        finally:
            server.shutdown()
    assert run.output.count("warning") == 1
    assert "is too slow" in run
    assert len(asked) <= 6
