//! The URL of an S3 bucket. Does no I/O.

use super::Addressing;

/// Each partition but the main one: how its regions' names start, and its DNS suffix.
const PARTITIONS: [(&str, &str); 6] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
    ("eu-isoe-", "cloud.adc-e.uk"),
    ("us-isof-", "csp.hci.ic.gov"),
];

pub(super) struct Address {
    /// `None` is AWS itself.
    pub(super) endpoint: Option<String>,
    pub(super) addressing: Option<Addressing>,
    pub(super) is_fips: bool,
    pub(super) is_dual_stack: bool,
}

fn dns_suffix(region: &str) -> &'static str {
    let partition = (PARTITIONS.iter()).find(|(start, _)| region.starts_with(start));
    partition.map_or("amazonaws.com", |(_, suffix)| suffix)
}

impl Address {
    pub(super) fn bucket_url(&self, bucket: &str, region: &str) -> String {
        let (endpoint, usual) = match &self.endpoint {
            Some(endpoint) => (endpoint.clone(), Addressing::Path),
            // S3's wildcard certificate does not cover such names.
            None if bucket.contains(|c: char| matches!(c, '.' | '_' | 'A'..='Z')) => {
                (self.aws_endpoint(region), Addressing::Path)
            }
            None => (self.aws_endpoint(region), Addressing::Virtual),
        };
        match self.addressing.unwrap_or(usual) {
            Addressing::Path => format!("{endpoint}/{bucket}"),
            Addressing::Virtual => endpoint.replacen("://", &format!("://{bucket}."), 1),
        }
    }

    fn aws_endpoint(&self, region: &str) -> String {
        let fips = if self.is_fips { "-fips" } else { "" };
        let dual_stack = if self.is_dual_stack { ".dualstack" } else { "" };
        format!(
            "https://s3{fips}{dual_stack}.{region}.{}",
            dns_suffix(region)
        )
    }

    /// Whether `host` is one of AWS's own names for the bucket, to which S3 redirects for a new one.
    pub(super) fn is_alias(&self, host: &str, bucket: &str, region: &str) -> bool {
        let names =
            ['.', '-'].map(|joint| format!("{bucket}.s3{joint}{region}.{}", dns_suffix(region)));
        self.endpoint.is_none() && names.iter().any(|name| name == host)
    }
}

/// Whether `name` is safe to use as a region in a host name and a header.
pub(super) fn is_region(name: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
    !name.is_empty() && name.chars().all(allowed)
}
