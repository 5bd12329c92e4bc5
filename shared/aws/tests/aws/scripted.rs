//! A server that gives prepared answers, for what no emulator does.

use std::sync::{Arc, Mutex};

use lakemirror_aws::{Aws, S3Storage};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

/// Closes the connection without a word.
pub const HANG_UP: String = String::new();

pub fn answer(status: u16, headers: &str, body: &str) -> String {
    let length = match headers.contains("content-length") {
        true => String::new(),
        false => format!("content-length: {}\r\n", body.len()),
    };
    format!("HTTP/1.1 {status} X\r\nconnection: close\r\n{length}{headers}\r\n{body}")
}

pub fn error(status: u16, code: &str) -> String {
    answer(status, "", &format!("<Error><Code>{code}</Code></Error>"))
}

pub struct Scripted {
    pub storage: S3Storage,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Scripted {
    /// Once the answers are used up, it hangs up.
    pub async fn start(answers: Vec<String>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let heard = requests.clone();
        tokio::spawn(async move {
            for answer in answers.into_iter().chain(std::iter::repeat(HANG_UP)) {
                let mut socket = BufReader::new(listener.accept().await.unwrap().0);
                let mut head = String::new();
                while socket.read_line(&mut head).await.unwrap() > 2 {}
                let length = (head.lines()).find_map(|line| line.strip_prefix("content-length: "));
                let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
                socket.read_exact(&mut body).await.unwrap();
                heard.lock().unwrap().push(head);
                socket.write_all(answer.as_bytes()).await.unwrap();
                if !answer.is_empty() && !answer.contains("connection: close") {
                    // As MinIO after a 412: the next request on this connection finds it closing.
                    tokio::spawn(async move { drop(socket.read_u8().await) });
                }
            }
        });
        let storage = S3Storage::new(&Aws::at(&endpoint));
        Self { storage, requests }
    }

    /// The request line and headers of each.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().unwrap().clone()
    }
}
