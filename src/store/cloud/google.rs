//! Google Cloud Storage, whose XML API is S3's with a bearer token.

use async_trait::async_trait;
use http::header::AUTHORIZATION;
use object_store::client::HttpRequest;
use object_store::gcp::{GcpCredentialProvider, GoogleCloudStorageBuilder};

use super::{CloudOptions, Service, checked_endpoint, no_retries, no_token};
use crate::error::{Error, Result, root_cause};

const ENDPOINT: &str = "https://storage.googleapis.com";
const REMEDY: &str =
    "set GOOGLE_APPLICATION_CREDENTIALS, run `gcloud auth application-default login`";

pub(super) struct Google {
    credentials: Option<GcpCredentialProvider>,
    endpoint: String,
    bucket: String,
}

impl Google {
    pub(super) fn new(bucket: &str, options: &CloudOptions) -> Result<Self> {
        let find_credentials = || {
            let store = GoogleCloudStorageBuilder::from_env()
                .with_bucket_name(bucket)
                .with_retry(no_retries())
                .build();
            let store =
                store.map_err(|error| Error::denied("Google's credentials", root_cause(&error)))?;
            Ok(store.credentials().clone())
        };
        Ok(Self {
            credentials: (!options.no_sign_request)
                .then(find_credentials)
                .transpose()?,
            endpoint: checked_endpoint(options.endpoint_url.as_deref().unwrap_or(ENDPOINT))?,
            bucket: bucket.to_owned(),
        })
    }
}

#[async_trait]
impl Service for Google {
    fn endpoint(&self) -> &str {
        &self.endpoint
    }

    fn bucket_url(&self) -> String {
        format!("{}/{}", self.endpoint, self.bucket)
    }

    async fn sign(&self, request: &mut HttpRequest, subject: &str) -> Result<bool> {
        let Some(credentials) = &self.credentials else {
            return Ok(false);
        };
        let token = credentials
            .get_credential()
            .await
            .map_err(|error| no_token(subject, &error, REMEDY))?;
        let header = format!("Bearer {}", token.bearer.trim()).parse();
        let header = header.map_err(|_| {
            Error::denied(subject, "the access token has a control character in it")
        })?;
        request.headers_mut().insert(AUTHORIZATION, header);
        Ok(true)
    }

    fn permissions(&self) -> &'static str {
        "storage.objects.list and storage.objects.get"
    }

    fn only_if_absent(&self) -> &'static [(&'static str, &'static str)] {
        &[("x-goog-if-generation-match", "0")]
    }
}
