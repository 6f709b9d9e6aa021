//! A scripted model on loopback.
//!
//! `Model::script` gives a marker to put in a prompt. Each request takes the next step of the script
//! whose marker is in its latest user message that has one, and the last step repeats.

use std::{
    io,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use axum::{
    Json, Router,
    body::Body,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode, Uri},
    response::{IntoResponse, Response},
    routing::post,
};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

use super::{
    Agent,
    api::{Api, Output, Stream},
    dialect, eventually,
};

/// Holds a step back until the test opens it.
#[derive(Clone, Default)]
pub struct Gate {
    reached: watch::Sender<bool>,
    open: watch::Sender<bool>,
}

impl Gate {
    pub fn wait_until_reached(&self) {
        eventually("the model is called", || *self.reached.borrow());
    }

    pub fn open(&self) {
        self.open.send_replace(true);
    }
}

#[derive(Clone)]
enum Piece {
    Output(Output),
    Pause(Duration),
    Wait(Gate),
    Cut,
}

#[derive(Clone, Default)]
pub struct Step {
    pieces: Vec<Piece>,
    finish: Option<&'static str>,
    failure: Option<(u16, Value, Option<u32>)>,
}

pub fn say(text: &str) -> Step {
    Step::default().say(text)
}

pub fn shell(command: &str) -> Step {
    Step::default().shell(command)
}

pub fn call(tool: &'static str, input: Value) -> Step {
    Step::default().call(tool, input)
}

pub fn subagent(prompt: &str) -> Step {
    call("subagent", json!({ "description": "Look into it", "prompt": prompt, "agent": "general" }))
}

pub fn fail(status: u16, message: &str, retry_after: Option<u32>) -> Step {
    Step {
        failure: Some((status, json!({ "error": { "message": message } }), retry_after)),
        ..Step::default()
    }
}

pub fn wait(gate: &Gate) -> Step {
    Step::default().wait(gate)
}

impl Step {
    fn with(mut self, piece: Piece) -> Self {
        self.pieces.push(piece);
        self
    }

    pub fn say(self, text: &str) -> Self {
        self.with(Piece::Output(Output::Text(text.into())))
    }

    pub fn think(self, text: &str) -> Self {
        self.with(Piece::Output(Output::Thought(text.into())))
    }

    /// Says `text` a few characters at a time, as a real model does.
    pub fn type_out(self, text: &str, size: usize, pause: Duration) -> Self {
        let characters: Vec<_> = text.chars().collect();
        characters.chunks(size).fold(self, |step, piece| step.say(&String::from_iter(piece)).pause(pause))
    }

    /// In OpenCode 2's names, which are translated for the other agents.
    pub fn call(self, tool: &'static str, input: Value) -> Self {
        self.with(Piece::Output(Output::Call(tool, input)))
    }

    pub fn shell(self, command: &str) -> Self {
        self.call("shell", json!({ "command": command }))
    }

    pub fn pause(self, pause: Duration) -> Self {
        self.with(Piece::Pause(pause))
    }

    pub fn wait(self, gate: &Gate) -> Self {
        self.with(Piece::Wait(gate.clone()))
    }

    /// Breaks the connection, after long enough for the agent to have read what came before.
    pub fn cut(self) -> Self {
        self.pause(Duration::from_millis(1500)).with(Piece::Cut)
    }

    /// Adds text to a failure's body, beside its message.
    pub fn with_body(mut self, text: &str) -> Self {
        self.failure.iter_mut().for_each(|(_, body, _)| body["account"] = text.into());
        self
    }

    pub fn finish(self, reason: &'static str) -> Self {
        Self { finish: Some(reason), ..self }
    }
}

#[derive(Default)]
struct Shared {
    scripts: Vec<Vec<Step>>,
    requests: Vec<Arc<Value>>,
}

pub struct Model {
    pub url: String,
    shared: Arc<Mutex<Shared>>,
    server: tokio::runtime::Runtime,
}

impl Model {
    pub fn start(agent: Agent) -> Self {
        let server = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .expect("runtime");
        let listener = server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).expect("bind");
        let url = format!("http://{}/v1", listener.local_addr().expect("address"));
        let shared = Arc::<Mutex<Shared>>::default();
        let routes = Router::new().route("/{*path}", post(answer)).layer(DefaultBodyLimit::disable());
        let listener = axum::serve::ListenerExt::tap_io(listener, |stream| drop(stream.set_nodelay(true)));
        server.spawn(axum::serve(listener, routes.with_state((agent, shared.clone()))).into_future());
        Self { url, shared, server }
    }

    /// Serves a stand-in for some other service on loopback, and returns its URL.
    pub fn serve_beside(&self, routes: Router) -> String {
        let listener = self.server.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).expect("bind");
        let url = format!("http://{}", listener.local_addr().expect("address"));
        self.server.spawn(axum::serve(listener, routes).into_future());
        url
    }

    pub fn script(&self, steps: impl IntoIterator<Item = Step>) -> String {
        let scripts = &mut lock(&self.shared).scripts;
        scripts.push(steps.into_iter().collect());
        marker(scripts.len() - 1)
    }

    /// Each request's body, with its `Authorization` header added as `authorization`.
    pub fn requests(&self) -> Vec<Arc<Value>> {
        lock(&self.shared).requests.clone()
    }

    pub fn last_request(&self) -> Arc<Value> {
        self.requests().pop().expect("the model was called")
    }

    /// The texts of the latest request's messages with this role.
    pub fn last_seen(&self, role: &str) -> Vec<String> {
        texts(&self.last_request(), role)
    }
}

/// A URL that refuses connections. The socket keeps other tests from taking its port.
pub fn closed_port() -> (String, tokio::net::TcpSocket) {
    let socket = tokio::net::TcpSocket::new_v4().expect("a socket");
    socket.bind(([127, 0, 0, 1], 0).into()).expect("bind");
    (format!("http://{}/v1", socket.local_addr().expect("address")), socket)
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().expect("no test panics while holding it")
}

fn marker(script: usize) -> String {
    format!("(script {script})")
}

fn texts(request: &Value, role: &str) -> Vec<String> {
    let messages =
        request["messages"].as_array().into_iter().flatten().filter(|message| message["role"] == role);
    let parts = |content: &Value| {
        content.as_array().into_iter().flatten().filter_map(|part| part["text"].as_str()).collect()
    };
    messages
        .map(|message| message["content"].as_str().map_or_else(|| parts(&message["content"]), String::from))
        .collect()
}

async fn answer(
    State((agent, shared)): State<(Agent, Arc<Mutex<Shared>>)>,
    uri: Uri,
    headers: HeaderMap,
    Json(mut request): Json<Value>,
) -> Response {
    let Some(api) = Api::of(uri.path()) else { return StatusCode::NOT_FOUND.into_response() };
    api.normalise(uri.path(), &mut request);
    request["authorization"] = headers.get("authorization").and_then(|value| value.to_str().ok()).into();
    let request = Arc::new(request);
    let is_streamed = request["stream"] == true || uri.path().contains(":stream");
    let (step, number) = {
        let Shared { scripts, requests } = &mut *lock(&shared);
        // A call with no tools is for something like a summary. It repeats the prompt, and must not use up the script.
        let is_scripted =
            agent.is_opencode() || request["tools"].is_array() || request["input"][0]["tools"].is_array();
        let named = texts(&request, "user")
            .iter()
            .rev()
            .find_map(|text| (0..scripts.len()).find(|at| is_scripted && text.contains(&marker(*at))));
        requests.extend(is_scripted.then(|| request.clone()));
        let next = |steps: &mut Vec<Step>| if steps.len() > 1 { steps.remove(0) } else { steps[0].clone() };
        (named.map_or_else(|| say("ok"), |at| next(&mut scripts[at])), requests.len())
    };
    if let Some((status, mut body, retry_after)) = step.failure {
        let headers: HeaderMap = retry_after
            .map(|seconds| (axum::http::header::RETRY_AFTER, seconds.into()))
            .into_iter()
            .collect();
        if api == Api::Gemini {
            body["error"]["code"] = status.into();
        }
        return (StatusCode::from_u16(status).expect("status"), headers, Json(body)).into_response();
    }
    if !is_streamed {
        let texts = step
            .pieces
            .iter()
            .map(|piece| if let Piece::Output(Output::Text(text)) = piece { text } else { "" });
        return Json(api.whole(&texts.collect::<String>(), &request["model"])).into_response();
    }
    let (sender, mut chunks) = mpsc::unbounded_channel();
    tokio::spawn(play(step, agent, (api, number, request), sender));
    let body = Body::from_stream(futures_util::stream::poll_fn(move |context| chunks.poll_recv(context)));
    ([("content-type", "text/event-stream")], body).into_response()
}

async fn play(
    step: Step,
    agent: Agent,
    (api, number, request): (Api, usize, Arc<Value>),
    out: mpsc::UnboundedSender<io::Result<String>>,
) {
    let send = |event: Value| {
        let name = event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
        let _ = out.send(Ok(format!("{name}data: {event}\n\n")));
    };
    let (mut stream, first) = Stream::begin(api, number, &request["model"]);
    first.into_iter().for_each(send);
    for piece in step.pieces {
        match piece {
            Piece::Output(Output::Call(tool, input)) => {
                let (name, input) = dialect::native(agent, &request, tool, input);
                stream.add(Output::Call(name, input)).into_iter().for_each(send);
            }
            Piece::Output(output) => stream.add(output).into_iter().for_each(send),
            Piece::Pause(Duration::ZERO) => {}
            Piece::Pause(pause) => tokio::time::sleep(pause).await,
            // Gemini CLI tries again only after a stream that ends too early, not after one that breaks.
            Piece::Cut if api == Api::Gemini => return,
            Piece::Cut => return drop(out.send(Err(io::ErrorKind::ConnectionReset.into()))),
            Piece::Wait(gate) => {
                gate.reached.send_replace(true);
                let _ = gate.open.subscribe().wait_for(|open| *open).await;
            }
        }
    }
    stream.end(step.finish).into_iter().for_each(send);
    if api == Api::Chat {
        let _ = out.send(Ok("data: [DONE]\n\n".into()));
    }
}
