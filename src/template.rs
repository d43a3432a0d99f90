//! Text with `{name}` where values go, as in file names.

use crate::setting::Spanned;

/// `{{` and `}}` are the braces themselves.
pub fn fill(mut rest: &str, mut value: impl FnMut(&str) -> Result<String, String>) -> Result<String, String> {
    let mut text = String::new();
    while let Some(at) = rest.find(['{', '}']) {
        let (before, brace, after) = (&rest[..at], &rest[at..=at], &rest[at + 1..]);
        text += before;
        rest = match (after.strip_prefix(brace), after.split_once('}').filter(|_| brace == "{")) {
            (Some(after), _) => {
                text += brace;
                after
            }
            (None, Some((name, after))) => {
                text += &value(name)?;
                after
            }
            (None, None) => return Err(format!("a `{brace}` has no partner; write it twice for the brace itself")),
        };
    }
    Ok(text + rest)
}

/// The names that `template` has places for.
pub fn names(template: &str) -> Result<Vec<String>, String> {
    let mut names = Vec::new();
    fill(template, |name| {
        names.push(name.into());
        Ok(String::new())
    })?;
    Ok(names)
}

/// Refuses `{name}` in a setting that takes no template, where it would be used as it stands.
pub fn check_no_placeholder<T>(setting: &Spanned<T>, name: &str, text: &str) -> crate::Result<()> {
    let is_field_character = |character: char| character.is_alphanumeric() || "_-./@".contains(character);
    let is_placeholder = |rest: &str| {
        rest.split_once('}').is_some_and(|(field, _)| {
            field.starts_with(char::is_alphabetic)
                && field.chars().all(is_field_character)
                && uuid::Uuid::try_parse(field).is_err()
        })
    };
    if text.split('{').skip(1).any(is_placeholder) {
        // The text may hold a secret, so it is not quoted.
        return Err(crate::Error::setting(
            setting,
            format!("`{name}` takes no {{field}}, and would be used with the braces in it"),
        ));
    }
    Ok(())
}

/// Data as part of a file's name on any system. Different texts stay different.
pub fn in_file_name(text: &str) -> String {
    let spell = |(i, character): (usize, char)| match character {
        '.' if i > 0 && i + 1 < text.len() => character.into(),
        _ if character.is_alphanumeric() || "-_,+=@".contains(character) => character.into(),
        _ => character.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect::<String>(),
    };
    text.char_indices().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn places_are_filled_once_and_braces_must_pair() {
        assert_eq!(fill("{{{a}}}-{b}", |name| Ok(format!("{{{name}}}"))).unwrap(), "{{a}}-{b}");
        assert!(names("a{b").is_err() && names("a}b").is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]
        #[test]
        fn data_never_leaves_its_folder_or_hides(text in r"[./\\:a% \x00é]{1,8}") {
            let name = in_file_name(&text);
            prop_assert!(!name.contains(['/', '\\', ':', '\0']) && !name.starts_with('.') && !name.ends_with(['.', ' ']));
        }
    }
}
