"""Azure as a source and as a mirror, on Azurite."""

import contextlib
import http.client
from urllib.parse import urlsplit

import pytest

import replays
from places import Azure
from rig import proxy
from rig.lakes import recorded, states
from rig.tables import folder_files


@pytest.fixture
def cli(lakemirror, azure):
    return lakemirror.with_env(azure.env)


@pytest.mark.parametrize("name", replays.HUDI + replays.PAIMON)
def test_a_recording_is_followed_from_one_container_to_another(cli, azure, name):
    replays.follow(cli, name, azure.container(), azure.container())


def test_a_table_goes_from_s3_to_azure_and_fails_back(cli, azure, source_bucket):
    table, replica = recorded("v9_cow"), azure.container()
    source_bucket.upload(table.files(1), "t")
    cli("sync", source_bucket.url(), f"az://{replica.name}", "--scope", "table")
    assert states(cli("status", replica.url(), "--json")) == {"t": "in_sync"}
    assert replica.url("t") in cli("promote", f"abfs://{replica.name}@lake/", "--yes").stdout
    replica.apply(table.steps[1].ops, "t")
    cli("failback", replica.url(), "--yes")
    cli("verify", replica.url(), source_bucket.url(), "--deep")
    assert cli("timeline", replica.url(), "--json").json


def test_the_folders_of_hadoops_drivers_are_no_files(cli, azure, tmp_path):
    source, files = azure.container(), recorded("v9_cow").files(2)
    source.upload(files, "t")
    for folder in {key.rpartition("/")[0] for key in files} - {""}:
        source.put_hadoop_folder(f"t/{folder}")
    cli("sync", source.url(), tmp_path, "--scope", "table")
    cli("verify", source.url(), tmp_path, "--deep")
    assert all(
        files[key] == data for key, data in folder_files(tmp_path / "t").items() if "city=" in key
    )


def test_each_usual_kind_of_secret_opens_the_account(cli, azure, tmp_path):
    source = azure.container()
    source.upload(recorded("v9_cow").files(1), "t")
    ours = ("AZURE_STORAGE_ACCOUNT_KEY", "AZURE_STORAGE_ACCOUNT_NAME", "AZURE_STORAGE_ENDPOINT")
    # Should a secret go unseen, no managed identity is asked for.
    key_only = dict.fromkeys(ours, "") | {"AZURE_CREDENTIAL_TYPE": "access_key"}
    sas = {ours[0]: "", "AZURE_CREDENTIAL_TYPE": "sas_token", "AZURE_STORAGE_SAS_TOKEN": azure.sas("rl")}
    for env in (key_only | {"AZURE_STORAGE_CONNECTION_STRING": azure.connection_string}, sas):
        cli.with_env(env)("sync", f"az://{source.name}", tmp_path)

    refused = cli.with_env(sas)("sync", tmp_path, azure.container().url(), code=1).stderr
    assert "403" in refused
    assert "sig=" not in refused
    wrong_key = cli.with_env({ours[0]: "d3Jvbmc="})
    assert "403" in wrong_key("sync", source.url(), tmp_path, code=1).stderr
    assert "ContainerNotFound" in cli("sync", "az://absent", tmp_path / "other", code=1).stderr


def test_doctor_finds_every_condition_honoured(cli, azure):
    source, mirror = azure.container(), azure.container()
    source.upload(recorded("v9_cow").files(1), "t")
    lines = cli("doctor", source.url(), mirror.url(), "--scope", "table", "--json").json
    assert {it["result"] for it in lines} == {"ok"}
    assert {"conditional write", "conditional delete", "source's order"} <= {it["check"] for it in lines}
    assert mirror.keys() == []


@pytest.fixture
def hierarchical(azure):
    """Azurite behind a proxy that claims a hierarchical namespace, whose order cannot be trusted."""

    class Handler(proxy.QuietHandler):
        def do_GET(self):
            is_listing = "comp=list" in self.path and not self.path.endswith("maxresults=1")
            if is_listing and ("delimiter=" not in self.path or "startFrom=" in self.path):
                return self.answer(400, {})
            with contextlib.closing(
                http.client.HTTPConnection(urlsplit(azure.server).netloc)
            ) as upstream:
                upstream.request(self.command, self.path, self.body(), dict(self.headers))
                response = upstream.getresponse()
                headers, body = {k.lower(): v for k, v in response.headers.items()}, response.read()
            if "comp=list" in self.path:
                body = body.replace(b"<Etag>", b"<ResourceType>file</ResourceType><Etag>")
                headers.pop("content-length", None)
            return self.answer(response.status, headers, body)

        do_HEAD = do_PUT = do_DELETE = do_GET

    with proxy.serving(Handler) as address:
        yield Azure(f"http://{address}")


def test_a_hierarchical_namespace_is_a_source_and_no_mirror(cli, azure, hierarchical, mirror_bucket):
    cli = cli.with_env(hierarchical.env)
    replays.follow(cli, "v9_cow", azure.container(), mirror_bucket)
    mirror = azure.container()
    mirror.put("other")
    assert "hierarchical namespace" in cli("sync", mirror_bucket.url(), mirror.url(), code=1).stderr
    assert mirror.keys() == ["other"]
