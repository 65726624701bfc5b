//! Credentials, region and endpoint, from the options and AWS's standard configuration sources.
//!
//! They come from `aws-config`, because `object_store` reads no profiles and asks the instance
//! metadata service even when `AWS_EC2_METADATA_DISABLED` says not to.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::provider_config::ProviderConfig;
use aws_config::{Region, SdkConfig};
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;

use super::{CloudOptions, checked_endpoint};
use crate::error::{Error, Result, root_cause};

/// The fallback region. It answers for any bucket, if only with a redirect to the right region.
const DEFAULT_REGION: &str = "us-east-1";
/// How long before expiry to renew. AWS offers new credentials five minutes before the old ones
/// expire.
const RENEW_BEFORE: Duration = Duration::from_secs(4 * 60);
/// The minimum time between renewals, so that nearly expired credentials are not renewed on every
/// request.
const RENEW_PAUSE: Duration = Duration::from_secs(10);
/// The minimum time between renewals after the store rejects credentials as expired, so that many
/// requests failing together cause one renewal.
const FORGET_PAUSE: Duration = Duration::from_secs(1);
/// Limits a renewal, which blocks every request. The first load has no timeout, since it may prompt
/// for a password.
const RENEW_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct Settings {
    pub(super) endpoint: Option<String>,
    pub(super) region: String,
    /// `None` sends requests unsigned.
    pub(super) credentials: Option<Credentials>,
}

impl Settings {
    pub(super) async fn load(options: &CloudOptions) -> Result<Self> {
        let region = region(options).await;
        if !is_region(region.as_ref()) {
            let cause = format!("{region} is not the name of a region, such as {DEFAULT_REGION}");
            return Err(Error::usage("--region", cause));
        }
        let config = read_config(region.clone(), options.profile.as_deref()).await;
        let endpoint = (options.endpoint_url.clone())
            .or_else(|| std::env::var("AWS_ENDPOINT_URL_S3").ok())
            .or_else(|| config.endpoint_url().map(str::to_owned))
            .filter(|url| !url.is_empty());
        let credentials = Credentials {
            first_config: config,
            region: region.clone(),
            profile: options.profile.clone(),
            cached: Mutex::new(None),
        };
        Ok(Self {
            endpoint: endpoint.as_deref().map(checked_endpoint).transpose()?,
            region: region.to_string(),
            credentials: (!options.no_sign_request).then_some(credentials),
        })
    }
}

async fn read_config(region: Region, profile: Option<&str>) -> SdkConfig {
    let mut loader = aws_config::from_env().region(region.clone());
    if let Some(profile) = profile {
        // As in the AWS CLI, a profile asked for by name outranks keys in the environment.
        let provider = ProfileFileCredentialsProvider::builder()
            .configure(&ProviderConfig::default().with_region(Some(region)))
            .profile_name(profile)
            .build();
        loader = loader.profile_name(profile).credentials_provider(provider);
    }
    loader.load().await
}

/// Skips the instance metadata service, which is slow to time out when absent and does not know the
/// bucket's region.
async fn region(options: &CloudOptions) -> Region {
    let mut profile = ProfileFileRegionProvider::builder();
    if let Some(name) = &options.profile {
        profile = profile.profile_name(name);
    }
    RegionProviderChain::first_try(options.region.clone().map(Region::new))
        .or_else(EnvironmentVariableRegionProvider::new())
        .or_else(profile.build())
        .region()
        .await
        .unwrap_or(Region::from_static(DEFAULT_REGION))
}

/// Whether `name` is safe to use as a region in a host name and a header.
pub(super) fn is_region(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    !name.is_empty() && name.chars().all(allowed)
}

/// The provider's credentials, renewed before they expire.
pub(super) struct Credentials {
    first_config: SdkConfig,
    region: Region,
    profile: Option<String>,
    cached: Mutex<Option<CachedCredential>>,
}

struct CachedCredential {
    credential: Arc<AwsCredential>,
    asked_at: SystemTime,
    renew_at: Option<SystemTime>,
}

impl Credentials {
    pub(super) async fn current(&self, subject: &str) -> Result<Arc<AwsCredential>> {
        let mut cached = self.cached.lock().await;
        let fresh = match cached.as_mut() {
            None => provide(&self.first_config)
                .await
                .map_err(|error| no_credentials(subject, &error))?,
            Some(old) if old.renew_at.is_none_or(|at| SystemTime::now() < at) => {
                return Ok(old.credential.clone());
            }
            Some(old) => {
                // Reload the config: a provider reads its files only once, and tools rotate keys by
                // rewriting those files.
                let renew = async {
                    provide(&read_config(self.region.clone(), self.profile.as_deref()).await).await
                };
                let Ok(Ok(fresh)) = tokio::time::timeout(RENEW_TIMEOUT, Box::pin(renew)).await
                else {
                    // Keep the old credentials. They may be valid for minutes yet, and the store
                    // rejects them if not.
                    old.asked_at = SystemTime::now();
                    old.renew_at = Some(old.asked_at + RENEW_PAUSE);
                    return Ok(old.credential.clone());
                };
                fresh
            }
        };
        let now = SystemTime::now();
        let credential = Arc::new(AwsCredential {
            key_id: fresh.access_key_id().trim().to_owned(),
            secret_key: fresh.secret_access_key().trim().to_owned(),
            token: fresh.session_token().map(|token| token.trim().to_owned()),
        });
        // The signer panics on characters that are invalid in a header.
        if (credential.token.iter().chain([&credential.key_id]))
            .any(|text| text.contains(char::is_control))
        {
            let cause = "the access key or session token has a control character in it";
            return Err(Error::denied(subject, cause));
        }
        *cached = Some(CachedCredential {
            credential: credential.clone(),
            asked_at: now,
            renew_at: (fresh.expiry()).map(|expiry| (expiry - RENEW_BEFORE).max(now + RENEW_PAUSE)),
        });
        Ok(credential)
    }

    /// Schedules an early renewal, after the store has rejected the credentials as expired.
    pub(super) async fn forget(&self) {
        if let Some(cached) = self.cached.lock().await.as_mut() {
            cached.renew_at = Some(cached.asked_at + FORGET_PAUSE);
        }
    }
}

async fn provide(config: &SdkConfig) -> aws_credential_types::provider::Result {
    let provider = config
        .credentials_provider()
        .ok_or_else(CredentialsError::not_loaded_no_source)?;
    provider.provide_credentials().await
}

fn no_credentials(subject: &str, error: &CredentialsError) -> Error {
    let remedy = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, pass --profile, \
                  or pass --no-sign-request for a public bucket";
    let cause = match error {
        CredentialsError::CredentialsNotLoaded(_) => format!("found no credentials; {remedy}"),
        other => format!("cannot load credentials ({}); {remedy}", root_cause(other)),
    };
    Error::denied(subject, cause)
}
