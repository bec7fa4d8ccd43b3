"""The dashboard under another host name and path. Chromium resolves every NAME.localhost to loopback itself."""

import re
import signal
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest
from dashboards import free_port, go_to, new_tab, served, settle

import faultlens
from faultlens.core.service.hosting.addresses import Proxy

pytestmark = pytest.mark.browser

PREFIX = "/user/ada/proxy/app"


def pour(source, sink):
    with suppress(OSError):
        while chunk := source(65536):
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)


class Forwarding(socketserver.StreamRequestHandler):
    """Takes the prefix off one request, as jupyter-server-proxy does. nginx also puts the app's own host name in."""

    def handle(self):
        head = b"".join(iter(lambda: self.rfile.readline().rstrip(b"\r\n") + b"\r\n", b"\r\n")).decode()
        if f" {PREFIX}/" not in head.partition("\n")[0]:
            return
        head = head.replace(PREFIX, "", 1).replace("Connection: keep-alive", "Connection: close")
        if self.server.rewrites_host:
            head = re.sub(r"(?m)^Host: \S+", f"Host: 127.0.0.1:{self.server.app_port}", head)
        with socket.create_connection(("127.0.0.1", self.server.app_port)) as app:
            app.sendall(f"{head}\r\n".encode())
            threading.Thread(target=pour, args=(self.rfile.read1, app), daemon=True).start()
            pour(app.recv, self.connection)


@contextmanager
def proxy():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forwarding) as server:
        server.daemon_threads, server.rewrites_host = True, False
        server.url = f"http://hub.localhost:{server.server_address[1]}{PREFIX}/"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_behind_a_proxy_that_it_was_not_told_of_the_page_is_refused_with_the_remedy(browser, home):
    with proxy() as hub, served(home) as server:
        hub.app_port = server.port
        answer = new_tab(browser).goto(hub.url)
        assert answer.status == 403 and "--proxy" in answer.text()
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0, server.log.read_text()


def test_once_told_it_opens_there_to_its_owner_alone(browser):
    with proxy() as hub:
        hub.app_port = free_port()
        with faultlens.open_dashboard(proxy=hub.url, port=hub.app_port) as dashboard:
            tab = new_tab(browser)
            assert tab.goto(hub.url).status == 403
            assert tab.goto(dashboard.url.replace("hub.localhost", "other.localhost")).status == 403
            tab.goto(dashboard.url.replace("/?", "/runs?"))
            settle(tab)
            assert tab.url == f"{hub.url}runs"
            assert {cookie["path"] for cookie in tab.context.cookies() if "faultlens" in cookie["name"]} == {PREFIX}

            hub.rewrites_host = True
            tab.goto(dashboard.url.replace("/?", "/runs?"))
            go_to(tab, "Set-up")
            tab.get_by_role("radio", name="My images").click()
            tab.get_by_text("Or a path on this machine").wait_for()  # which a visitor in shared mode is not offered


@pytest.mark.parametrize("address", ["hub.example", "/user/ada/proxy/8501/", "https://*/", "https://hub/?a=b", ""])
def test_anything_but_a_whole_address_is_refused(address):
    with pytest.raises(faultlens.UserError, match="whole address"):
        Proxy.of(address, 8501, "secret")


def test_the_port_is_filled_in():
    link = Proxy.of("https://hub.example/user/ada/proxy/{port}/", 8502, "secret").link("runs")
    assert link == "https://hub.example/user/ada/proxy/8502/runs?access=secret"
