//! The one HTTP client, with errors that name the server and the phase.

use std::{fmt::Display, path::Path, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use reqwest::{
    Certificate, Client, ClientBuilder, Method, NoProxy, Proxy, RequestBuilder, Response, StatusCode,
    header::{AUTHORIZATION, HeaderMap, HeaderValue},
    redirect::Policy,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use url::Url;

use crate::{
    config::keys::is_loopback,
    model::{Code, Error, Result},
    provider::{Endpoint, MAX_ARCHIVE_BYTES},
};

pub const MAX_EVENT_BYTES: usize = 64 << 20;
const CALL_LIMIT: Duration = Duration::from_secs(30);

/// A server, and the workspace that calls to it are about.
#[derive(Clone)]
pub struct Server {
    client: Client,
    url: String,
    headers: HeaderMap,
}

impl Server {
    pub fn new(endpoint: Endpoint) -> Result<Self> {
        let unusable = |error: &dyn Display| {
            let message = format!("Cannot set up a connection to {}: {error}", endpoint.url);
            Error::new(
                Code::RuntimeUnreachable,
                message,
                "Check the URL, and the proxy and certificate variables.",
            )
        };
        let var = |name: &str| endpoint.env.get(name).map(String::as_str).filter(|value| !value.is_empty());
        let mut headers = HeaderMap::new();
        if let Some(password) = super::PASSWORD_VARIABLES.into_iter().find_map(var) {
            let login = STANDARD
                .encode(format!("{}:{password}", var("OPENCODE_SERVER_USERNAME").unwrap_or("opencode")));
            let mut value =
                HeaderValue::try_from(format!("Basic {login}")).map_err(|error| unusable(&error))?;
            value.set_sensitive(true);
            headers.insert(AUTHORIZATION, value);
        }
        let url = Url::parse(endpoint.url).map_err(|error| unusable(&error))?;
        let client =
            client(&url, var).and_then(|builder| Ok(builder.build()?)).map_err(|error| unusable(&error))?;
        Ok(Self { client, url: endpoint.url.trim_end_matches('/').into(), headers })
    }

    pub fn in_workspace(&self, workspace: &Path) -> Self {
        let mut server = self.clone();
        let encoded = percent_encode(workspace.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC).to_string();
        server.headers.extend(HeaderValue::try_from(encoded).map(|value| (DIRECTORY, value)));
        server
    }

    pub fn get(&self, phase: &'static str, path: &str) -> Call {
        self.call(Method::GET, phase, path)
    }

    pub fn post(&self, phase: &'static str, path: &str, body: &impl Serialize) -> Call {
        self.call(Method::POST, phase, path).with(|request| request.json(body))
    }

    pub fn patch(&self, phase: &'static str, path: &str, body: &impl Serialize) -> Call {
        self.call(Method::PATCH, phase, path).with(|request| request.json(body))
    }

    pub fn delete(&self, phase: &'static str, path: &str) -> Call {
        self.call(Method::DELETE, phase, path)
    }

    fn call(&self, method: Method, phase: &'static str, path: &str) -> Call {
        tracing::debug!("{method} {path}");
        let request =
            self.client.request(method, format!("{}{path}", self.url)).headers(self.headers.clone());
        Call {
            request,
            origin: Origin { url: self.url.clone(), phase },
            limit: Some(CALL_LIMIT),
            max_bytes: MAX_EVENT_BYTES,
        }
    }

    pub fn unreachable(&self, phase: &'static str, problem: impl Display) -> Error {
        Origin { url: self.url.clone(), phase }.unreachable(problem)
    }
}

const DIRECTORY: reqwest::header::HeaderName =
    reqwest::header::HeaderName::from_static("x-opencode-directory");

/// Proxy and TLS settings come from the caller's variables, since the host has none of its own.
fn client<'a>(
    url: &Url,
    var: impl Fn(&str) -> Option<&'a str>,
) -> Result<ClientBuilder, Box<dyn std::error::Error>> {
    // OpenCode 1 closes an idle connection after 5 s, and a request sent just then is lost.
    let mut builder =
        Client::builder().no_proxy().redirect(Policy::none()).pool_idle_timeout(Duration::from_secs(2));
    let either_case = |name: &str| var(&name.to_lowercase()).or(var(&name.to_uppercase()));
    let proxy = either_case(&format!("{}_proxy", url.scheme())).or(either_case("all_proxy"));
    if let Some(proxy) = proxy.filter(|_| !is_loopback(url.host_str().unwrap_or_default())) {
        builder = builder
            .proxy(Proxy::all(proxy)?.no_proxy(either_case("no_proxy").and_then(NoProxy::from_string)));
    }
    Ok(match (url.scheme(), var("SSL_CERT_FILE")) {
        ("http", _) => builder.tls_certs_only([]),
        (_, Some(file)) => builder.tls_certs_only(Certificate::from_pem_bundle(&fs_err::read(file)?)?),
        (_, None) => builder,
    })
}

/// An id as one segment of a path.
pub fn segment(id: &str) -> impl Display {
    const RESERVED: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'-');
    percent_encode(id.as_bytes(), RESERVED)
}

#[derive(Clone)]
pub struct Origin {
    url: String,
    phase: &'static str,
}

impl Origin {
    pub fn unreachable(&self, problem: impl Display) -> Error {
        let message =
            format!("No usable answer from OpenCode at {} during {}: {problem}.", self.url, self.phase);
        Error::new(
            Code::RuntimeUnreachable,
            message,
            "Check that `opencode serve` is running there, then try again.",
        )
    }

    fn transport(&self, error: reqwest::Error) -> Error {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        self.unreachable(causes.last().map(ToString::to_string).unwrap_or_default())
    }
}

pub struct Call {
    request: RequestBuilder,
    origin: Origin,
    limit: Option<Duration>,
    max_bytes: usize,
}

impl Call {
    fn with(self, change: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Self {
        Self { request: change(self.request), ..self }
    }

    pub fn query(self, name: &str, value: Option<impl Serialize>) -> Self {
        self.with(|request| request.query(value.map(|value| (name, value)).as_slice()))
    }

    /// For a call whose caller sets the deadline.
    pub fn unlimited(self) -> Self {
        Self { limit: None, ..self }
    }

    /// For a call that carries whole sessions.
    pub fn bulky(self) -> Self {
        Self { limit: Some(10 * CALL_LIMIT), max_bytes: MAX_ARCHIVE_BYTES, ..self }
    }

    pub async fn open(self) -> Result<(Response, Origin)> {
        let Self { mut request, origin, limit, .. } = self;
        if let Some(limit) = limit {
            request = request.timeout(limit);
        }
        let response = request.send().await.map_err(|error| origin.transport(error))?;
        if response.status() == StatusCode::UNAUTHORIZED {
            return Err(Error::new(
                Code::RuntimeAuth,
                format!("OpenCode at {} refused the password during {}.", origin.url, origin.phase),
                "Set OPENCODE_SERVER_PASSWORD to the one that the server was started with.",
            ));
        }
        Ok((response, origin))
    }

    pub async fn send(self) -> Result<Reply> {
        let max_bytes = self.max_bytes;
        let (mut response, origin) = self.open().await?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| origin.transport(error))? {
            body.extend_from_slice(&chunk);
            if body.len() > max_bytes {
                return Err(too_large(max_bytes));
            }
        }
        let cursor =
            response.headers().get("x-next-cursor").and_then(|value| value.to_str().ok()).map(String::from);
        Ok(Reply { status: response.status(), cursor, body, origin })
    }

    pub async fn json<T: DeserializeOwned>(self) -> Result<T> {
        self.send().await?.json()
    }

    /// `None` for a 404.
    pub async fn optional<T: DeserializeOwned>(self) -> Result<Option<T>> {
        let reply = self.send().await?;
        if reply.status == StatusCode::NOT_FOUND { Ok(None) } else { reply.json().map(Some) }
    }

    /// Succeeds too if the thing acted on is already gone or settled.
    pub async fn done(self) -> Result<()> {
        let reply = self.send().await?;
        if matches!(reply.status, StatusCode::NOT_FOUND | StatusCode::CONFLICT) {
            Ok(())
        } else {
            reply.check()
        }
    }
}

fn too_large(limit: usize) -> Error {
    let message = format!("OpenCode sent a single message of more than {} MiB.", limit >> 20);
    Error::new(Code::EventTooLarge, message, "Ask for large output to be written to a file.")
}

pub struct Reply {
    pub status: StatusCode,
    pub cursor: Option<String>,
    pub body: Vec<u8>,
    origin: Origin,
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        self.check()?;
        // The parser's own message can quote a value, and some of these bodies hold keys.
        serde_json::from_slice(&self.body).map_err(|error| {
            self.origin
                .unreachable(format!("its reply is not what OpenCode sends (at column {})", error.column()))
        })
    }

    pub fn check(&self) -> Result<()> {
        if self.status.is_success() {
            return Ok(());
        }
        if matches!(self.status.as_u16(), 300..400 | 502..=504) {
            return Err(self.origin.unreachable(format!("it answered {}", self.status)));
        }
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let name = body["name"].as_str().or(body["_tag"].as_str()).unwrap_or_default();
        if name.starts_with("Config") {
            return Err(config_error(name, &body["data"]));
        }
        let detail = body["data"]["message"].as_str().or(body["message"].as_str()).unwrap_or(name);
        let message = format!("OpenCode answered {} during {}. {detail}", self.status, self.origin.phase);
        Err(Error::new(Code::AgentFailed, message, super::wire::SEE_LOG))
    }
}

/// Leaves out the server's message, which repeats the file's text.
fn config_error(name: &str, data: &Value) -> Error {
    let paths = data["issues"].as_array().into_iter().flatten().filter_map(|issue| issue["path"].as_array());
    let keys = paths.map(|path| path.iter().filter_map(Value::as_str).collect::<Vec<_>>().join("."));
    let keys: String = keys.filter(|key| !key.is_empty()).map(|key| format!(" at `{key}`")).collect();
    let file = data["path"].as_str().unwrap_or("its config");
    Error::new(Code::ConfigInvalid, format!("OpenCode rejects {file}{keys} ({name})."), "Correct that file.")
}
