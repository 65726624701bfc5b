//! The user's token, from where `huggingface_hub` finds it.

use std::env::{home_dir, var_os};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;

use crate::error::{Error, Result};
use crate::store::credentials::{CredentialSource, Occasion};

pub(super) struct Token;

fn path_in(variable: &str) -> Option<PathBuf> {
    let path = PathBuf::from(var_os(variable).filter(|value| !value.is_empty())?);
    let in_home = (path.strip_prefix("~").ok()).and_then(|rest| Some(home_dir()?.join(rest)));
    in_home.or(Some(path))
}

fn file() -> Option<PathBuf> {
    let cache = || path_in("XDG_CACHE_HOME").or_else(|| Some(home_dir()?.join(".cache")));
    let home = || path_in("HF_HOME").or_else(|| Some(cache()?.join("huggingface")));
    path_in("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")))
}

/// Empty if there is none.
fn read() -> Result<String> {
    let disabled = std::env::var("HF_HUB_DISABLE_IMPLICIT_TOKEN").unwrap_or_default();
    if ["1", "ON", "YES", "TRUE"].contains(&&*disabled.to_uppercase()) {
        return Ok(String::new());
    }
    let variables = ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"].map(std::env::var);
    let given = (variables.into_iter().flatten()).find(|token| !token.trim().is_empty());
    match (given, file()) {
        (None, Some(path)) => match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
            token => token.map_err(|error| Error::denied(path.display(), error)),
        },
        (given, _) => Ok(given.unwrap_or_default()),
    }
}

#[async_trait]
impl CredentialSource for Token {
    type Credential = String;

    async fn load(&self, subject: &str, _: Occasion) -> Result<(Arc<String>, Option<SystemTime>)> {
        let read = tokio::task::spawn_blocking(read).await;
        let token = read.map_err(|error| Error::unavailable(subject, error))??;
        Ok((
            Arc::new(token.trim_start_matches('\u{FEFF}').trim().to_owned()),
            None,
        ))
    }
}
