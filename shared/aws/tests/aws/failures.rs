//! What each of S3's failures becomes, and that none makes the SDK send a write again.

use futures::TryStreamExt;
use lakemirror_aws::{Aws, PartSizes, S3Storage};
use lakemirror_engine::StoreErrorKind::{self, *};
use lakemirror_engine::store::{Part, StoreResult, Upload};
use lakemirror_engine::{Condition, Location, Storage, Transfer};

use crate::scripted::{HANG_UP, Scripted, answer, error};

async fn request(storage: &S3Storage, verb: &str) -> StoreResult<()> {
    let store = storage.mirror(&Location::s3("mirror", "t")).unwrap();
    let from = Transfer {
        key: "c++ x/10%3A00".to_owned(),
        size: 1,
        etag: None,
    };
    match verb {
        "head" => store.head("k").await.map(drop),
        "get" => match store.get("k").await? {
            Some(download) => download.body.try_collect::<Vec<_>>().await.map(drop),
            None => Ok(()),
        },
        "put" => (store.put("k", "x".into(), &Condition::Absent).await).map(drop),
        "copy" => store.copy(&Location::s3("source", ""), &from, "k").await,
        "copy_if" => (store.copy_if(&from, "k", &Condition::Absent).await).map(drop),
        _ => store.delete_many(&["a".into(), "b".into()]).await,
    }
}

fn per_key(codes: [&str; 2]) -> String {
    let errors = codes.map(|code| format!("<Error><Key>t/a</Key><Code>{code}</Code></Error>"));
    let body = format!("<DeleteResult>{}</DeleteResult>", errors.concat());
    answer(200, "", &body)
}

#[tokio::test]
#[ignore = "needs the emulator"]
async fn each_failure_has_its_kind_after_one_request() {
    crate::endpoint();
    let cut_short = || answer(200, "content-length: 99\r\n", " ");
    let cases: [(&str, String, StoreErrorKind); 24] = [
        ("head", answer(403, "", ""), Denied),
        ("get", error(403, "AccessDenied"), Denied),
        ("get", error(403, "InvalidObjectState"), Archived),
        ("get", answer(404, "", "a proxy's page"), Other),
        ("get", HANG_UP, Transient),
        ("get", cut_short(), Transient),
        ("put", error(503, "SlowDown"), Transient),
        ("put", error(500, "InternalError"), Transient),
        ("put", error(409, "ConditionalRequestConflict"), Transient),
        ("put", error(412, "PreconditionFailed"), ConditionFailed),
        ("put", HANG_UP, OutcomeUnknown),
        ("put", answer(504, "", ""), OutcomeUnknown),
        ("copy", error(200, "InternalError"), Transient),
        ("copy", cut_short(), OutcomeUnknown),
        ("copy", answer(200, "", ""), OutcomeUnknown),
        (
            "copy",
            answer(200, "", "<CopyObjectResult/>"),
            OutcomeUnknown,
        ),
        ("copy", error(403, "ObjectNotInActiveTierError"), Archived),
        ("copy", error(403, "AccessDenied"), Denied),
        ("copy", error(404, "NoSuchKey"), OriginChanged),
        ("copy_if", error(412, "PreconditionFailed"), ConditionFailed),
        ("copy_if", error(404, "NoSuchKey"), ConditionFailed),
        ("copy_if", HANG_UP, OutcomeUnknown),
        ("delete", per_key(["SlowDown", "AccessDenied"]), Denied),
        ("delete", per_key(["NoSuchKey", "SlowDown"]), Transient),
    ];
    for (verb, answer, kind) in cases {
        let server = Scripted::start(vec![answer.clone()]).await;
        let result = request(&server.storage, verb).await;
        let seen = result.as_ref().map_err(|error| error.kind);
        assert_eq!(seen, Err(kind), "{verb} {answer} {result:?}");
        assert_eq!(server.requests().len(), 1, "{verb} {answer}");
    }
}

#[tokio::test]
#[ignore = "needs the emulator"]
async fn a_conditional_copy_pins_both_objects_unless_the_server_cannot() {
    crate::endpoint();
    let copied = "<CopyObjectResult><ETag>e</ETag></CopyObjectResult>";
    let server = Scripted::start(vec![answer(200, "", copied), error(501, "NotImplemented")]).await;
    let store = server.storage.mirror(&Location::s3("mirror", "t")).unwrap();
    let from = Transfer {
        key: "draft".to_owned(),
        size: 1,
        etag: Some("d".to_owned()),
    };
    let unchanged = Condition::Matches("old".to_owned());
    assert_eq!(store.copy_if(&from, "k", &unchanged).await, Ok(true));
    assert_eq!(
        store.copy_if(&from, "k", &Condition::Absent).await,
        Ok(false)
    );
    for (head, condition) in server
        .requests()
        .iter()
        .zip(["\nif-match: old", "\nif-none-match: *"])
    {
        assert!(head.contains(condition), "{head}");
        assert!(head.contains("x-amz-copy-source-if-match: d"), "{head}");
    }
}

#[tokio::test]
#[ignore = "needs the emulator"]
async fn a_write_that_found_no_server_may_be_repeated() {
    crate::endpoint();
    // Bound and not listening, so that nobody else can be there.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let aws = Aws::at(&format!("http://{}", closed.local_addr().unwrap()));
    let error = request(&S3Storage::new(&aws), "put").await.unwrap_err();
    assert_eq!(error.kind, Transient, "{error}");
}

#[tokio::test]
#[ignore = "needs the emulator"]
async fn a_bucket_in_another_region_is_found_once() {
    crate::endpoint();
    let moved = answer(301, "x-amz-bucket-region: eu-north-1\r\n", "");
    let server = Scripted::start(vec![moved, answer(200, "", ""), answer(200, "", "")]).await;
    for verb in ["head", "put"] {
        request(&server.storage, verb).await.unwrap();
    }
    let signed_there = |head: &String| head.contains("/eu-north-1/s3/aws4_request");
    let signed: Vec<bool> = server.requests().iter().map(signed_there).collect();
    assert_eq!(signed, [false, true, true]);
}

#[tokio::test]
#[ignore = "needs the emulator"]
async fn a_source_larger_than_said_is_copied_in_pinned_parts_and_aborted_on_failure() {
    crate::endpoint();
    let created =
        "<InitiateMultipartUploadResult><UploadId>u</UploadId></InitiateMultipartUploadResult>";
    let server = Scripted::start(vec![
        error(400, "InvalidRequest"),
        answer(200, "content-length: 6000000000\r\netag: \"e\"\r\n", ""),
        answer(200, "", created),
        error(503, "SlowDown"),
        error(412, "PreconditionFailed"),
        answer(204, "", ""),
    ])
    .await;
    let one_part = PartSizes {
        copy_part: 1 << 40,
        ..PartSizes::default()
    };
    let storage = server.storage.clone().with_part_sizes(one_part);
    let error = request(&storage, "copy").await.unwrap_err();
    assert_eq!(error.kind, OriginChanged, "{error}");

    let requests = server.requests();
    let expect = |number: usize, text: &str| {
        assert!(requests[number].contains(text), "{}", requests[number]);
    };
    expect(0, "x-amz-copy-source: source/c%2B%2B%20x/10%253A00\r");
    expect(0, "x-amz-tagging-directive: REPLACE");
    expect(0, "annotation-directive: EXCLUDE");
    expect(4, "x-amz-copy-source-if-match: \"e\"");
    expect(4, "x-amz-copy-source-range: bytes=0-5999999999");
    expect(5, "DELETE /mirror/t/k?");
    expect(5, "uploadId=u");
}

#[tokio::test]
#[ignore = "needs the emulator"]
async fn a_part_or_an_upload_counts_only_if_the_answer_confirms_it() {
    crate::endpoint();
    let empty = || answer(200, "", "");
    let server = Scripted::start(vec![empty(), empty(), error(404, "NoSuchUpload")]).await;
    let store = server.storage.mirror(&Location::s3("mirror", "t")).unwrap();
    let (copier, origin) = (store.part_copier().unwrap(), Location::s3("source", ""));
    let (key, id) = ("k".to_owned(), "u".to_owned());
    let from = Transfer {
        key: key.clone(),
        size: 1,
        etag: None,
    };
    let (upload, parts) = (Upload { key, id }, Part::all(1, 1));
    let part = copier.copy_part(&upload, &origin, &from, &parts[0]).await;
    assert_eq!(part.unwrap_err().kind, OutcomeUnknown);
    for kind in [OutcomeUnknown, ConditionFailed] {
        let completed = copier.complete(&upload, &["tag".to_owned()]).await;
        assert_eq!(completed.unwrap_err().kind, kind);
    }
}

#[tokio::test]
#[ignore = "needs the emulator"]
async fn a_batch_delete_names_the_keys_that_were_refused() {
    crate::endpoint();
    let server = Scripted::start(vec![per_key(["NoSuchKey", "SlowDown"])]).await;
    let store = server.storage.mirror(&Location::s3("mirror", "t")).unwrap();
    let refused = store.try_delete_many(&["a".into(), "b".into()]).await;
    assert_eq!(refused.unwrap(), ["a"]);
}

#[tokio::test]
#[ignore = "needs the emulator"]
async fn no_write_goes_on_a_connection_that_answered_412() {
    crate::endpoint();
    let kept_open = error(412, "PreconditionFailed").replace("connection: close\r\n", "");
    let server = Scripted::start(vec![kept_open, answer(200, "", "")]).await;
    let refused = request(&server.storage, "put").await;
    assert_eq!(refused.unwrap_err().kind, ConditionFailed);
    request(&server.storage, "put").await.unwrap();
}

#[tokio::test]
#[ignore = "needs the emulator"]
async fn a_copy_that_is_refused_for_its_encryption_says_so() {
    crate::endpoint();
    let body = "<Error><Code>InvalidRequest</Code><Message>a customer's key</Message></Error>";
    let server = Scripted::start(vec![answer(400, "", body), answer(400, "", "")]).await;
    let error = request(&server.storage, "copy").await.unwrap_err();
    assert!(error.detail.contains("a customer's key"), "{error}");
}

#[test]
fn a_directory_bucket_is_refused_by_name() {
    let storage = S3Storage::new(&Aws::at("http://127.0.0.1:0"));
    let opened = storage.source(&Location::s3("lake--use1-az4--x-s3", ""));
    assert!(opened.is_err_and(|problem| problem.cause.contains("directory bucket")));
}
