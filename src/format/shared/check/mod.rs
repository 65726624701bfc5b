//! What a format needs to check one of its shards for `verify`, and to report what it finds.

pub(in crate::format) mod findings;
pub(in crate::format) mod member_check;
