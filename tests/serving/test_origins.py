"""`allow_origin` lets the pages of the sites named read the server's answers, and no others."""

import json

import pytest
from servers import in_a_thread

import lingtext
from lingtext.core.errors import UserError

PREFLIGHT = {"access-control-request-method": "POST", "access-control-request-headers": "content-type,authorization"}


def headers_for(client, origin, method, headers):
    with client.connect() as connection:
        body = json.dumps({"texts": ["good"]}) if method == "POST" else None
        connection.request(method, "/predict", body, {"origin": origin, **headers})
        response = connection.getresponse()
        return response.status, response.headers["access-control-allow-origin"]


def test_only_the_named_origins_get_the_headers(linear, monkeypatch):
    monkeypatch.setenv("LINGTEXT_TOKEN", "secret")
    site = "https://app.example"
    with in_a_thread(lingtext.load(linear), allow_origin="HTTPS://App.example:443/") as client:
        assert headers_for(client, site, "OPTIONS", PREFLIGHT) == (200, site)
        assert headers_for(client, site, "POST", {"authorization": "Bearer secret"}) == (200, site)
        assert headers_for(client, site, "POST", {}) == (401, site)
        assert headers_for(client, "https://other.example", "OPTIONS", PREFLIGHT) == (400, None)
        assert headers_for(client, "https://other.example", "POST", {"authorization": "Bearer secret"})[1] is None


def test_without_it_there_are_none(linear):
    with in_a_thread(lingtext.load(linear)) as client:
        assert headers_for(client, "https://app.example", "OPTIONS", PREFLIGHT) == (405, None)


@pytest.mark.parametrize("origin", ["app.example", "https://app.example/page", "https://*.example", "null"])
def test_what_is_no_origin_is_refused(linear, origin):
    with pytest.raises(UserError, match="takes sites such as"), in_a_thread(lingtext.load(linear), allow_origin=origin):
        pass
