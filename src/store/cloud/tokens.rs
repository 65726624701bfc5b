//! Google's and Azure's credentials, from `object_store`'s providers.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use object_store::{CredentialProvider, RetryConfig};
use parking_lot::Mutex;

use crate::error::{Error, Result, root_cause};
use crate::store::credentials::{CredentialSource, Credentials, Occasion};

/// A provider hides a token's expiry, but gives none that lasts less than this.
const LEAST_LIFETIME: Duration = Duration::from_secs(4 * 60);

pub(super) type TokenProvider<Token> = Arc<dyn CredentialProvider<Credential = Token>>;
type Build<Token> = Box<dyn Fn() -> Result<TokenProvider<Token>> + Send + Sync>;

pub(super) struct AccessTokens<Token> {
    /// Reads the settings and the files again, and starts with no token.
    build: Build<Token>,
    provider: Mutex<TokenProvider<Token>>,
    remedy: &'static str,
}

impl<Token: Send + Sync + 'static> AccessTokens<Token> {
    pub(super) fn credentials(
        build: impl Fn() -> Result<TokenProvider<Token>> + Send + Sync + 'static,
        remedy: &'static str,
    ) -> Result<Arc<Credentials<Self>>> {
        Ok(Credentials::new(Self {
            provider: Mutex::new(build()?),
            build: Box::new(build),
            remedy,
        }))
    }
}

#[async_trait]
impl<Token: Send + Sync + 'static> CredentialSource for AccessTokens<Token> {
    type Credential = Token;

    async fn load(
        &self,
        subject: &str,
        occasion: Occasion,
    ) -> Result<(Arc<Token>, Option<SystemTime>)> {
        if occasion == Occasion::Rejected {
            *self.provider.lock() = (self.build)()?;
        }
        let provider = self.provider.lock().clone();
        let token = provider.get_credential().await.map_err(|error| {
            let why = root_cause(&error);
            let remedy = self.remedy;
            // The token service may be down only briefly, so this is retried.
            let cause =
                format!("cannot get credentials ({why}); {remedy}, or pass --no-sign-request");
            Error::unavailable(subject, cause)
        })?;
        Ok((token, Some(SystemTime::now() + LEAST_LIFETIME)))
    }
}

/// Disables `object_store`'s retries, so that only ours apply and `--retry-for` is respected.
pub(super) fn no_retries() -> RetryConfig {
    RetryConfig {
        max_retries: 0,
        ..Default::default()
    }
}
