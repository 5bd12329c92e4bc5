//! `/metrics` and `/healthz` over HTTP.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use lakemirror_engine::{Location, Problem, Result};
use tokio::net::{TcpListener, TcpStream};

use super::follow::Watcher;
use super::metrics;

/// Below Prometheus's default time-out of 10 seconds, so that the cause reaches it.
const STATE_PATIENCE: Duration = Duration::from_secs(8);
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

/// Listens now, and serves until the process ends.
pub async fn start(address: SocketAddr, watcher: &Watcher) -> Result<()> {
    let refused = |error| {
        let cause = format!("cannot listen there: {error}");
        Problem::invalid(address, cause, "Give --metrics a free port of this machine")
    };
    let listener = TcpListener::bind(address).await.map_err(refused)?;
    let address = listener.local_addr().map_err(refused)?;
    let output = &watcher.runner.app.output;
    output.note(format_args!("Serving http://{address}/metrics"));
    let watcher = watcher.clone();
    tokio::spawn(async move {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(tokio::spawn(serve(stream, watcher.clone()))),
                // Most likely no file descriptor is free, which passes.
                Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    });
    Ok(())
}

async fn serve(stream: TcpStream, watcher: Watcher) {
    let service = service_fn(|request: Request<_>| {
        let (request, watcher) = (request.into_parts().0, watcher.clone());
        async move { Ok::<_, Infallible>(answer(&request.method, request.uri.path(), &watcher).await) }
    });
    // With a timer, hyper closes a connection that stays silent.
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new());
    if let Err(error) = server.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!(%error, "a connection to the metrics ended");
    }
}

async fn answer(method: &Method, path: &str, watcher: &Watcher) -> Response<String> {
    let state = watcher.runner.engine.state.as_ref();
    let answered = match (method, path) {
        (&Method::GET | &Method::HEAD, "/metrics") => {
            let tables = in_time(watcher.board.tables(state)).await;
            let text = tables.and_then(|tables| metrics::render(&tables, &watcher.meter));
            text.map(|text| (prometheus::TEXT_FORMAT, text))
        }
        (&Method::GET | &Method::HEAD, "/healthz") => {
            // Any record will do, and one that is absent is the cheapest.
            let asked = in_time(state.table(&Location::s3("healthz", ""))).await;
            asked.map(|_| (PLAIN_TEXT, "ok\n".to_owned()))
        }
        _ => {
            let text = "Only GET /metrics and GET /healthz are served.\n".to_owned();
            return response(StatusCode::NOT_FOUND, PLAIN_TEXT, text);
        }
    };
    match answered {
        Ok((kind, text)) => response(StatusCode::OK, kind, text),
        Err(it) => response(
            StatusCode::SERVICE_UNAVAILABLE,
            PLAIN_TEXT,
            format!("{it}\n"),
        ),
    }
}

async fn in_time<T>(question: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Problem::unavailable("the state store", "it did not answer in time");
    (tokio::time::timeout(STATE_PATIENCE, question).await).map_err(late)?
}

fn response(status: StatusCode, kind: &'static str, text: String) -> Response<String> {
    let mut response = Response::new(text);
    *response.status_mut() = status;
    (response.headers_mut()).insert(CONTENT_TYPE, HeaderValue::from_static(kind));
    response
}
