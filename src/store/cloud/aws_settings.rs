//! Credentials, region and endpoint from the options and AWS's usual places.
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

/// Answers for every bucket, if only to say where it is.
const DEFAULT_REGION: &str = "us-east-1";
/// AWS's services offer new credentials five minutes before the old ones expire.
const RENEW_BEFORE: Duration = Duration::from_secs(4 * 60);
/// Keeps credentials that are about to expire from being asked for on every request.
const RENEW_PAUSE: Duration = Duration::from_secs(10);
/// The same for the requests in flight that the store refuses together.
const FORGET_PAUSE: Duration = Duration::from_secs(1);
/// Every request waits for a renewal. The first load has no limit, since it may ask for a password.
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
            held: Mutex::new(None),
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

/// Leaves out the metadata service, which is slow to be missed and knows no bucket's region.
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

/// A region becomes part of a host name and of a header.
pub(super) fn is_region(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    !name.is_empty() && name.chars().all(allowed)
}

/// The provider's credentials, renewed before they expire.
pub(super) struct Credentials {
    first_config: SdkConfig,
    region: Region,
    profile: Option<String>,
    held: Mutex<Option<Held>>,
}

struct Held {
    credential: Arc<AwsCredential>,
    asked_at: SystemTime,
    renew_at: Option<SystemTime>,
}

impl Credentials {
    pub(super) async fn current(&self, subject: &str) -> Result<Arc<AwsCredential>> {
        let mut held = self.held.lock().await;
        let fresh = match held.as_mut() {
            None => provide(&self.first_config)
                .await
                .map_err(|error| no_credentials(subject, &error))?,
            Some(old) if old.renew_at.is_none_or(|at| SystemTime::now() < at) => {
                return Ok(old.credential.clone());
            }
            Some(old) => {
                // A provider reads its files only once, and tools renew keys by rewriting those.
                let renew = async {
                    provide(&read_config(self.region.clone(), self.profile.as_deref()).await).await
                };
                let Ok(Ok(fresh)) = tokio::time::timeout(RENEW_TIMEOUT, Box::pin(renew)).await
                else {
                    // The old ones may have minutes left, and the store will say if not.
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
        // The signer panics on what a header cannot hold.
        if (credential.token.iter().chain([&credential.key_id]))
            .any(|text| text.contains(char::is_control))
        {
            let cause = "the access key or session token has a control character in it";
            return Err(Error::denied(subject, cause));
        }
        *held = Some(Held {
            credential: credential.clone(),
            asked_at: now,
            renew_at: (fresh.expiry()).map(|expiry| (expiry - RENEW_BEFORE).max(now + RENEW_PAUSE)),
        });
        Ok(credential)
    }

    /// Has the provider asked again soon.
    pub(super) async fn forget(&self) {
        if let Some(held) = self.held.lock().await.as_mut() {
            held.renew_at = Some(held.asked_at + FORGET_PAUSE);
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
