//! Bodies give the same objects however they are chunked, and a body that is cut short is never taken as complete.

use bytes::Bytes;
use model::Encoding;
use prost::Message;
use tokio::time::{Duration, Instant};

use super::{Change, Fault, ListMeta, Reader, envelop, list::Page, watch::next_event};
use crate::transport::Body;

#[derive(Message)]
struct List {
    #[prost(message, required, tag = "1")]
    meta: ListMeta,
    #[prost(bytes = "vec", repeated, tag = "2")]
    items: Vec<Vec<u8>>,
}

/// Serves as a watch event, as its `RawExtension`, and as an object.
#[derive(Message)]
struct Pair {
    #[prost(bytes = "vec", tag = "1")]
    first: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    second: Vec<u8>,
}

const JSON_ITEMS: [&str; 3] = [r#"{"a":"}]\"\\","b":[{},[1]]}"#, "{}", r#"{"items":[null],"é":true}"#];

fn chunked(encoding: Encoding, body: &[u8], seed: u64) -> Reader {
    let (mut random, mut rest, mut chunks) = (fastrand::Rng::with_seed(seed), Bytes::copy_from_slice(body), Vec::new());
    while !rest.is_empty() {
        chunks.push(rest.split_to(random.usize(..=1 << (seed % 10)).min(rest.len())));
    }
    Reader::new(
        Body::InMemory(Box::pin(futures::stream::iter(chunks))),
        encoding,
        Instant::now() + Duration::from_secs(60),
    )
}

async fn read_list(reader: Reader) -> Result<(Vec<Vec<u8>>, String), Fault> {
    let (mut page, mut items) = (Page::new(reader), Vec::new());
    while let Some(item) = page.next().await? {
        items.push(item.to_vec());
    }
    Ok((items, page.meta.continue_token))
}

async fn read_watch(mut reader: Reader) -> Result<Vec<(Option<Change>, Bytes)>, Fault> {
    let mut events = Vec::new();
    while let Some(event) = next_event(&mut reader).await? {
        events.push(event);
    }
    Ok(events)
}

#[tokio::test]
async fn lists_survive_any_chunking_and_no_truncation() {
    let binary = vec![vec![7; 300], vec![], vec![0xff; 2]];
    let meta = ListMeta { continue_token: "more".into(), ..ListMeta::default() };
    let protobuf = envelop("v1", "PodList", &List { meta, items: binary.clone() }.encode_to_vec());
    let json =
        format!(r#"{{ "kind":"L", "items" : [ {} ], "n":1,"metadata":{{"continue":"more"}}}}"#, JSON_ITEMS.join(",\n"));
    let text = JSON_ITEMS.map(Vec::from).to_vec();
    for (encoding, body, items) in [(Encoding::Protobuf, protobuf, binary), (Encoding::Json, json.into(), text)] {
        for seed in 0..50 {
            assert_eq!(read_list(chunked(encoding, &body, seed)).await.ok(), Some((items.clone(), "more".into())));
        }
        for cut in 0..body.len() {
            assert!(read_list(chunked(encoding, &body[..cut], 4)).await.is_err(), "{encoding:?} cut at {cut}");
        }
    }
}

#[tokio::test]
async fn a_json_list_may_have_null_items_but_a_status_or_a_page_is_no_list() {
    let read = |body: &'static str| read_list(chunked(Encoding::Json, body.as_bytes(), 9));
    assert_eq!(read(r#"{"items":null,"metadata":{}}"#).await.ok(), Some(Default::default()));
    assert!(read("<html>").await.is_err());
    assert!(read(r#"{"kind":"Status","metadata":{}}"#).await.is_err());
    assert!(read(r#"{"items":[}"#).await.is_err());
}

#[tokio::test]
async fn watches_survive_any_chunking() {
    let changes = [("ADDED", Some(Change::Added)), ("BOOKMARK", Some(Change::Bookmark)), ("ERROR", None)];
    let (mut protobuf, mut json, mut binary, mut text) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for ((name, change), item) in changes.into_iter().zip(JSON_ITEMS) {
        let object = Pair { first: item.into(), second: vec![1; 200] };
        let raw = Pair { first: envelop("v1", "Pod", &object.encode_to_vec()), second: Vec::new() };
        let frame = Pair { first: name.into(), second: raw.encode_to_vec() }.encode_to_vec();
        protobuf.extend((frame.len() as u32).to_be_bytes().into_iter().chain(frame));
        binary.push((change, Bytes::from(object.encode_to_vec())));
        json.extend(format!("{{\"type\":\"{name}\",\"object\":{item}}}\n").bytes());
        text.push((change, Bytes::from(item)));
    }
    for (encoding, body, events) in [(Encoding::Protobuf, protobuf, binary), (Encoding::Json, json, text)] {
        for seed in 0..50 {
            assert_eq!(read_watch(chunked(encoding, &body, seed)).await.ok().as_ref(), Some(&events));
        }
        assert!(read_watch(chunked(encoding, &body[..body.len() - 2], 4)).await.is_err());
    }
}

#[tokio::test]
async fn an_absurd_frame_length_is_refused_before_anything_is_allocated() {
    assert!(matches!(read_watch(chunked(Encoding::Protobuf, &[0xff; 8], 9)).await, Err(Fault::Malformed(_))));
}
