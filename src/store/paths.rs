//! Turns the paths and URLs that datasets hold into keys, and keeps them within the source.

/// Other spellings of a source's scheme, as Hadoop and Java write them.
const SCHEMES: [(&str, &str); 5] = [
    ("s3a://", "s3://"),
    ("s3n://", "s3://"),
    ("gcs://", "gs://"),
    ("file://", ""),
    ("file:/", "/"),
];

fn with_usual_scheme(path: &str) -> String {
    let respelled =
        |(alias, usual): &(&str, &str)| Some([usual, path.strip_prefix(alias)?].concat());
    (SCHEMES.iter().find_map(respelled)).unwrap_or_else(|| path.to_owned())
}

pub(crate) fn is_absolute(path: &str) -> bool {
    path.starts_with('/') || path.starts_with("file:/") || path.contains("://")
}

/// The part of `path` below the folder `url`, or all of a relative one. `None` for any other.
pub(crate) fn key_within(path: &str, url: &str) -> Option<String> {
    let [usual, url] = [path, url].map(with_usual_scheme);
    let relative = match is_absolute(path) {
        true => (usual.strip_prefix(url.trim_end_matches('/'))?).strip_prefix('/')?,
        false => path,
    };
    let mut names = Vec::new();
    for name in relative.split('/') {
        match name {
            "" | "." => {}
            ".." => _ = names.pop()?,
            _ => names.push(name),
        }
    }
    Some(names.join("/"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_within_the_source() {
        let key = |path| key_within(path, "s3://bucket/v3/");
        for inside in [
            "a/b.bin",
            "./a//b.bin",
            "c/../a/b.bin",
            "s3://bucket/v3/a/b.bin",
            "s3a://bucket/v3/a/b.bin",
        ] {
            assert_eq!(key(inside).as_deref(), Some("a/b.bin"));
        }
        for outside in [
            "../v4/a",
            "a/../../b",
            "/etc/passwd",
            "file:/etc/passwd",
            "s3://bucket/v30/a",
            "s3://bucket/v3/../a",
        ] {
            assert_eq!(key(outside), None);
        }
        for local in ["file:///data/a", "file:/data/a", "/data/a"] {
            assert_eq!(key_within(local, "/data/").as_deref(), Some("a"));
        }
    }
}
