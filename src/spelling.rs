//! Suggests the name that a user meant.

pub(crate) fn nearest<Name: AsRef<str>>(
    name: &str,
    known: impl IntoIterator<Item = Name>,
) -> Option<Name> {
    let name = name.to_lowercase();
    let distance =
        |known: &Name| strsim::damerau_levenshtein(&name, &known.as_ref().to_lowercase());
    known.into_iter().min_by_key(distance)
}

/// The end of a message about the unknown `name`. Empty if there are no `known` names.
pub(crate) fn suggestion<Name: AsRef<str>>(
    name: &str,
    known: impl IntoIterator<Item = Name>,
) -> String {
    nearest(name, known).map_or(String::new(), |nearest| {
        format!("; the nearest is {}", nearest.as_ref())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_swap_or_another_case_is_nearer_than_another_word() {
        let known = ["size", "score", "source"];
        assert_eq!(suggestion("SCOER", known), "; the nearest is score");
        assert_eq!(suggestion("score", [""; 0]), "");
    }
}
