//! S3 and S3-compatible stores.

use async_trait::async_trait;
use object_store::aws::AwsAuthorizer;
use object_store::client::HttpRequest;
use parking_lot::RwLock;

use super::aws_settings::{Credentials, Settings};
use super::response::ErrorResponse;
use super::{CloudOptions, Service};
use crate::error::{Error, Result, root_cause};

pub(super) struct S3 {
    credentials: Option<Credentials>,
    /// `None` is AWS itself.
    endpoint: Option<String>,
    /// Corrected when the store says that the bucket is elsewhere.
    region: RwLock<String>,
    requester_pays: bool,
    bucket: String,
}

impl S3 {
    pub(super) async fn new(bucket: &str, options: &CloudOptions) -> Result<Self> {
        let Settings {
            endpoint,
            region,
            credentials,
        } = Settings::load(options).await?;
        Ok(Self {
            credentials,
            endpoint,
            region: RwLock::new(region),
            requester_pays: options.requester_pays,
            bucket: bucket.to_owned(),
        })
    }
}

#[async_trait]
impl Service for S3 {
    fn endpoint(&self) -> &str {
        self.endpoint.as_deref().unwrap_or("aws")
    }

    fn bucket_url(&self) -> String {
        let (bucket, region) = (&self.bucket, self.region.read());
        let domain = if region.starts_with("cn-") {
            "amazonaws.com.cn"
        } else {
            "amazonaws.com"
        };
        match &self.endpoint {
            Some(endpoint) => format!("{endpoint}/{bucket}"),
            // Use path style: S3's wildcard certificate does not cover bucket names with dots.
            None if bucket.contains(['.', '_']) => format!("https://s3.{region}.{domain}/{bucket}"),
            None => format!("https://{bucket}.s3.{region}.{domain}"),
        }
    }

    async fn sign(&self, request: &mut HttpRequest, subject: &str) -> Result<bool> {
        let Some(credentials) = &self.credentials else {
            return Ok(false);
        };
        let credential = credentials.current(subject).await?;
        AwsAuthorizer::new(&credential, "s3", &self.region.read())
            .with_request_payer(self.requester_pays)
            .try_authorize(request, None)
            .map_err(|error| Error::denied(subject, root_cause(&error)))?;
        Ok(true)
    }

    fn permissions(&self) -> &'static str {
        "s3:ListBucket and s3:GetObject, and in a Requester Pays bucket --requester-pays"
    }

    fn only_if_absent(&self) -> &'static [(&'static str, &'static str)] {
        &[("if-none-match", "*")]
    }

    async fn log_in(&self, subject: &str) -> Result<()> {
        match &self.credentials {
            Some(credentials) => credentials.current(subject).await.map(drop),
            None => Ok(()),
        }
    }

    async fn on_error(&self, refusal: &ErrorResponse) -> Option<String> {
        if let Some(credentials) = self.credentials.as_ref().filter(|_| refusal.is_expiry()) {
            credentials.forget().await;
        }
        let mut region = self.region.write();
        let actual = refusal.other_region(&region)?;
        actual.clone_into(&mut region);
        Some(format!("the bucket is in {actual}; pass --region {actual}"))
    }
}
