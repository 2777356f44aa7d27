//! Pooling, proxies, and servers without HTTP/2.

use std::{collections::BTreeSet, sync::Arc};

use client::Path;
use futures::future::try_join_all;
use http::{Request, Response};
use http_body_util::Full;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use model::Format;
use serde_json::{Value, json};
use testbed::{ADMIN_TOKEN, ControlPlane, When, objects, until};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use tokio_rustls::TlsAcceptor;

use super::rig::{client_for, config_maps, kubeconfig, proxied};

scenarios! {
    watches_spill_onto_more_connections_and_leave_writes_their_own,
    an_http_proxy_carries_the_connection,
    a_socks_proxy_carries_the_connection,
    plain_http_carries_no_credential,
    a_server_with_only_http1_and_a_path_prefix_works,
}

async fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

async fn version_through(plane: &ControlPlane, name: &str, cluster: Value) -> Value {
    let client = client_for(&kubeconfig(plane, name, cluster, json!({"token": ADMIN_TOKEN}))).await;
    client.get(&Path::fixed("/version")).json().await.unwrap()
}

async fn relay_to_plane(plane: &ControlPlane, mut socket: BufReader<TcpStream>) {
    let mut server = TcpStream::connect(plane.url().trim_start_matches("https://")).await.unwrap();
    tokio::spawn(async move { copy_bidirectional(&mut socket, &mut server).await });
}

async fn watches_spill_onto_more_connections_and_leave_writes_their_own(plane: &ControlPlane) {
    let (proxy, client) = proxied(plane).await;
    let maps = config_maps(plane.api().create_namespace("pool").await);
    let open = |_| client.get(&maps).query("resourceVersion", 0).watch(Format::Metadata);
    let mut watches = try_join_all((0..110).map(open)).await.unwrap();
    client.create(&maps, &objects::config_map("a")).discard().await.unwrap();
    for watch in &mut watches {
        assert_eq!(watch.next().await.unwrap().unwrap().0, client::Change::Added);
    }
    let connections = |when| proxy.seen(&when).iter().map(|seen| seen.connection).collect::<BTreeSet<_>>();
    assert_eq!((connections(When::watch("*")).len(), connections(When::any("*")).len()), (2, 3));

    proxy.cut_connections();
    assert_eq!(watches[0].next().await.unwrap_err().kind(), client::ErrorKind::NoAnswer);
    until("the client has reconnected", async || client.get(&maps).discard().await).await;
}

async fn an_http_proxy_carries_the_connection(plane: &ControlPlane) {
    let (listener, port) = listen().await;
    let proxy = async {
        let (mut socket, mut head) = (BufReader::new(listener.accept().await.unwrap().0), String::new());
        while !head.ends_with("\r\n\r\n") {
            assert!(socket.read_line(&mut head).await.unwrap() > 0);
        }
        socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        relay_to_plane(plane, socket).await;
        head
    };
    let cluster = json!({"proxy-url": format!("http://me:p%40ss@127.0.0.1:{port}")});
    let (head, version) = tokio::join!(proxy, version_through(plane, "http-proxy.conf", cluster));
    assert!(
        head.starts_with(&plane.url().replace("https://", "CONNECT ")) && head.contains("Basic bWU6cEBzcw=="),
        "{head}"
    );
    assert_eq!(version["major"], "1");
}

async fn a_socks_proxy_carries_the_connection(plane: &ControlPlane) {
    let (listener, port) = listen().await;
    let proxy = async {
        let (mut socket, mut connect) = (BufReader::new(listener.accept().await.unwrap().0), [0; 10]);
        socket.read_exact(&mut [0; 3]).await.unwrap();
        socket.write_all(&[5, 0]).await.unwrap();
        socket.read_exact(&mut connect).await.unwrap();
        socket.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await.unwrap();
        relay_to_plane(plane, socket).await;
        u16::from_be_bytes([connect[8], connect[9]])
    };
    let cluster = json!({"proxy-url": format!("socks5://127.0.0.1:{port}")});
    let (asked_for, version) = tokio::join!(proxy, version_through(plane, "socks-proxy.conf", cluster));
    assert!(plane.url().ends_with(&format!(":{asked_for}")) && version["major"] == "1");
}

async fn plain_http_carries_no_credential(plane: &ControlPlane) {
    let (listener, port) = listen().await;
    let echo = service_fn(async |request: Request<Incoming>| {
        let headers = ["authorization", "proxy-authorization"].map(|name| request.headers().contains_key(name));
        let seen = json!([request.uri().to_string(), headers]);
        anyhow::Ok(Response::new(Full::new(bytes::Bytes::from(seen.to_string()))))
    });
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), echo));
        }
    });
    let server = format!("http://me:password@127.0.0.1:{port}");
    let through_a_proxy = json!({"server": "server.invalid", "proxy-url": server});
    let seen = version_through(plane, "plain.conf", through_a_proxy).await;
    assert_eq!(seen, json!(["http://server.invalid/version", [false, true]]));
    let seen = version_through(plane, "plain.conf", json!({"server": server})).await;
    assert_eq!(seen, json!(["/version", [false, false]]));

    let client = client_for(&plane.sandbox().dir().join("plain.conf")).await;
    assert!(client.as_service_account("any").await.unwrap_err().to_string().contains("plain HTTP"));
}

async fn a_server_with_only_http1_and_a_path_prefix_works(plane: &ControlPlane) {
    let (listener, port) = listen().await;
    let mut tls = Arc::unwrap_or_clone(plane.authority().server_config());
    tls.alpn_protocols = vec![b"http/1.1".to_vec()];
    let acceptor = TlsAcceptor::from(Arc::new(tls));
    let echo = service_fn(async |request: Request<Incoming>| {
        let seen = json!([request.uri().to_string(), request.headers()["authorization"].to_str()?]);
        anyhow::Ok(Response::new(Full::new(bytes::Bytes::from(seen.to_string()))))
    });
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let Ok(stream) = acceptor.accept(socket).await else { continue };
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), echo));
        }
    });
    let seen =
        version_through(plane, "http1.conf", json!({"server": format!("https://127.0.0.1:{port}/k8s/c-1/")})).await;
    assert_eq!(seen, json!(["/k8s/c-1/version", format!("Bearer {ADMIN_TOKEN}")]));
}
