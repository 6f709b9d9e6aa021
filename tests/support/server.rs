//! An `opencode serve` that the user started, and plain HTTP calls to it.

use std::{path::PathBuf, time::Instant};

use serde_json::{Value, json};

use super::{Agent, Running, World, world::random_text};

pub struct Server {
    pub process: Running,
    pub url: String,
    agent: Agent,
    password: String,
    workspace: PathBuf,
    client: reqwest::Client,
    runtime: tokio::runtime::Runtime,
}

impl World {
    pub fn serve(&mut self) -> Server {
        let password = random_text();
        self.set("OPENCODE_SERVER_PASSWORD", &password);
        // OpenCode 1 takes port 0 to mean 4096.
        let port = std::net::TcpListener::bind("127.0.0.1:0")
            .and_then(|it| it.local_addr())
            .expect("a free port")
            .port();
        let mut command = self
            .program(self.agent.binary(), &["serve", "--hostname", "127.0.0.1", "--port", &port.to_string()]);
        let mut process = Running::start(command.current_dir(&self.home));
        process.line_with("listening on");
        let client = reqwest::Client::builder()
            .no_proxy()
            .pool_idle_timeout(std::time::Duration::from_secs(2))
            .tls_certs_only([]);
        Server {
            process,
            url: format!("http://127.0.0.1:{port}"),
            agent: self.agent,
            password,
            workspace: self.workspace.clone(),
            client: client.build().expect("a client"),
            runtime: tokio::runtime::Builder::new_current_thread().enable_all().build().expect("a runtime"),
        }
    }
}

impl Server {
    fn request(&self, method: &str, path: &str) -> reqwest::RequestBuilder {
        let request = self.client.request(method.parse().expect("a method"), format!("{}{path}", self.url));
        request
            .basic_auth("opencode", Some(&self.password))
            .header("x-opencode-directory", self.workspace.display().to_string())
    }

    /// The event stream's chunks with their times of arrival, from `begin` up to the last one.
    pub fn event_chunks(
        &self,
        begin: impl FnOnce(),
        is_last: impl Fn(&str) -> bool,
    ) -> Vec<(Instant, String)> {
        self.runtime.block_on(async {
            let path = if self.agent == Agent::V2 { "/api/event" } else { "/event" };
            let (mut stream, mut chunks) =
                (self.request("GET", path).send().await.expect("subscribe"), Vec::new());
            begin();
            while chunks.last().is_none_or(|(_, last): &(_, String)| !is_last(last)) {
                let chunk = stream.chunk().await.ok().flatten().expect("more events");
                chunks.push((Instant::now(), String::from_utf8_lossy(&chunk).into()));
            }
            chunks
        })
    }

    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let request = self.request(method, path).json(&body);
        let reply = self.runtime.block_on(async { request.send().await?.error_for_status()?.bytes().await });
        serde_json::from_slice(&reply.expect("a reply")).unwrap_or_default()
    }

    pub fn session_path(&self, id: &str) -> String {
        format!("{}/session/{id}", if self.agent == Agent::V2 { "/api" } else { "" })
    }

    pub fn create_session(&self, title: &str) -> String {
        let body = json!({ "title": title, "location": { "directory": self.workspace } });
        let reply = self.call("POST", self.session_path("").trim_end_matches('/'), body);
        reply.get("data").unwrap_or(&reply)["id"].as_str().expect("an id").into()
    }

    /// The fewest calls that run a turn in a new session.
    pub fn turn(&self, prompt: &str) {
        let id = self.create_session("hi");
        let path = self.session_path(&id);
        if self.agent == Agent::V2 {
            self.call("POST", &format!("{path}/prompt"), json!({ "text": prompt }));
            self.call("POST", &format!("/api/experimental/session/{id}/wait"), json!({}));
        } else {
            self.call(
                "POST",
                &format!("{path}/message"),
                json!({ "parts": [{ "type": "text", "text": prompt }] }),
            );
        }
    }
}
