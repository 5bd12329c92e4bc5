"""Two S3 servers in one run, and the pairs that are refused. tests/stores has the other stores."""

import json

import pytest

from rig import proxy
from rig.bucket import Bucket
from rig.commits import SmallTable
from rig.lakes import states


def test_one_bucket_name_on_two_servers_is_two_places(lakemirror, aws, iam_aws):
    here = iam_aws.bucket("lake")
    there = Bucket(aws.client("s3"), here.name)
    there.s3.create_bucket(Bucket=there.name)
    table, flag = SmallTable(there, "t"), ("--source-endpoint", aws.endpoint)
    lakemirror("sync", there.url(), here.url(), *flag)
    table.assert_mirrored(here)
    marker = json.loads(here.get("t/.lakemirror/marker.json"))
    assert marker["source"] == f"s3+{aws.endpoint}/{there.name}/t"

    table.commit()
    for named in ((), (there.url(), *flag), (marker["source"],), (there.url(), here.url(), *flag)):
        assert states(lakemirror("status", *named, "--json")) == {"t": "behind"}
    assert f"as in s3+{aws.endpoint}/" in lakemirror("timeline", there.url(), *flag, code=2).stderr

    third = iam_aws.bucket("other")
    SmallTable(third, "t")
    assert "another source" in lakemirror("sync", third.url(), here.url(), code=1).stderr


@pytest.mark.parametrize(("profiles", "copies"), [((), True), (("--mirror-profile", "dr"), False)])
def test_the_server_copies_only_under_one_identity(
    lakemirror, aws, source_bucket, mirror_bucket, profiles, copies
):
    credentials = lakemirror.home / "credentials"
    credentials.write_text("[dr]\naws_access_key_id = test\naws_secret_access_key = test\n")
    table = SmallTable(source_bucket, "t")
    with proxy.running(aws.endpoint) as server:
        cli = lakemirror.with_env({"AWS_SHARED_CREDENTIALS_FILE": str(credentials)})
        endpoints = ("--source-endpoint", server.endpoint, "--mirror-endpoint", server.endpoint)
        cli("sync", source_bucket.url(), mirror_bucket.url(), *endpoints, *profiles)
        assert any(it.operation == "COPY" for it in server.take()) == copies
    table.assert_mirrored(mirror_bucket)


@pytest.mark.parametrize(
    ("command", "says"),
    [
        ("sync s3://a s3://a/copy --mirror-endpoint {same}", "both are on one server"),
        ("verify s3://a s3://a --source-endpoint {localhost}", "both are on one server"),
        ("sync s3://a s3://b --mirror-endpoint http://key:secret@127.0.0.1:1", "no user or path"),
        ("sync s3://a copy --mirror-endpoint {same}", "only for s3://"),
        ("sync az://a s3://b --source-profile p", "only for s3://"),
        ("sync s3+http://127.0.0.1:1/a copy --source-endpoint {same}", "another server already"),
        ("sync s3://a gs://b", "a source, but not a mirror"),
        ("sync s3://a az://b@other", "not for this account"),
        ("subscribe s3://a s3://b --mirror-profile p --state dynamodb://t", "no profiles"),
        ("subscribe az://a s3://b --state dynamodb://t", "cannot reach another server or cloud"),
        ("subscribe s3://a s3://b --mirror-endpoint {same} --state dynamodb://t", "cannot reach"),
    ],
)
def test_a_pair_that_cannot_work_is_wrong_usage(lakemirror, command, says):
    same = lakemirror.env["AWS_ENDPOINT_URL"]
    command = command.format(same=same, localhost=same.replace("127.0.0.1", "localhost"))
    assert says in lakemirror(*command.split(), code=2).stderr
