use crate::{Result, ensure, quoted};

/// Checks the name of a table, snapshot or the like (`what`). Names appear in URLs and as folder
/// names, so the alphabet is one that is safe in both.
pub fn check_name(what: &str, name: &str) -> Result<()> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    ensure!(
        (1..=128).contains(&name.len())
            && name.bytes().all(allowed)
            && !name.starts_with(['.', '-']),
        BadRequest,
        "{what} name {} is not allowed; expected 1 to 128 ASCII letters, digits, `_`, `-` or `.`, \
         not starting with `.` or `-`",
        quoted(name)
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_leave_a_folder_or_a_url_segment() {
        for name in ["", ".", "..", "a/b", "a\\b", "a b", "-rf", "é", "a\n", &"x".repeat(129)] {
            assert!(check_name("table", name).is_err(), "{name:?}");
        }
        assert_eq!(check_name("table", "user_id.v2-b"), Ok(()));
    }
}
