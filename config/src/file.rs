//! The settings file. Its values become the flags' defaults, so one parser checks all three sources.

use std::path::Path;

use clap::{Arg, Command};
use toml::Value;

/// Makes the file's settings the defaults of `serve`.
pub fn with_file_defaults(mut serve: Command, file: &Path) -> Result<Command, String> {
    let in_file = |problem: String| format!("{}: {}", file.display(), problem.trim_end());
    let text = std::fs::read_to_string(file).map_err(|cause| in_file(cause.to_string()))?;
    let settings: toml::Table = text.parse().map_err(|cause| in_file(format!("{cause}")))?;
    for (name, value) in settings {
        let id = name.replace('-', "_");
        let Some(flag) = in_files(&serve).find(|flag| *flag.get_id() == id) else {
            let known: Vec<&str> = in_files(&serve).filter_map(Arg::get_long).collect();
            return Err(in_file(format!(
                "unknown setting {name:?}; expected one of {}",
                known.join(", ")
            )));
        };
        let values: Vec<String> = match &value {
            Value::Array(values) => values.iter().map(as_flag_value).collect(),
            value => vec![as_flag_value(value)],
        };
        check(flag, &values).map_err(|problem| in_file(format!("`{name}`: {problem}")))?;
        serve = serve.mut_arg(id, |flag| flag.default_values(values));
    }
    Ok(serve)
}

fn in_files(serve: &Command) -> impl Iterator<Item = &Arg> {
    serve.get_arguments().filter(|flag| flag.get_id() != "config")
}

fn as_flag_value(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Integer(number) => number.to_string(),
        Value::Float(number) => number.to_string(),
        Value::Boolean(truth) => truth.to_string(),
        other => format!("<{}>", other.type_str()),
    }
}

fn check(flag: &Arg, values: &[String]) -> Result<(), String> {
    let given =
        values.iter().map(|value| format!("--{}={value}", flag.get_long().unwrap_or_default()));
    let alone = Command::new("serve").no_binary_name(true).arg(flag.clone().env(None));
    alone.try_get_matches_from(given).map(drop).map_err(|error| {
        let message = error.to_string();
        message.lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned()
    })
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, FromArgMatches};

    use super::*;
    use crate::Settings;

    fn load(toml: &str, flags: &[&str]) -> Result<Settings, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, toml).unwrap();
        let serve = with_file_defaults(Settings::command().no_binary_name(true), file.path())?;
        Ok(Settings::from_arg_matches(&serve.get_matches_from(flags)).unwrap())
    }

    #[test]
    fn a_flag_beats_the_file() {
        let toml = "\u{feff}threads = 3\r\nmemory_limit = '1GiB'\r\nimport = ['a=x', 'b=y']\r\nallow-anonymous = true";
        let settings = load(toml, &["--threads", "5"]).unwrap();
        assert_eq!((settings.threads(), settings.memory_limit()), (5, 1 << 30));
        assert_eq!((settings.import.len(), settings.allow_anonymous), (2, true));
    }

    #[test]
    fn mistakes_are_named() {
        for (toml, problem) in [
            ("thread = 3", "unknown setting \"thread\""),
            ("threads = 0", "`threads`: invalid value '0'"),
            ("threads = [1, 2]", "cannot be used multiple times"),
            ("shards = 64", "expected 1 or a prime"),
            ("threads = ", "line 1"),
        ] {
            let message = load(toml, &[]).unwrap_err();
            assert!(message.contains(problem), "{message}");
        }
    }

    #[test]
    fn the_example_file_lists_every_setting_with_its_default() {
        let example = include_str!("../shardvec.toml");
        for flag in in_files(&Settings::command()) {
            assert!(example.contains(&format!("{} = ", flag.get_long().unwrap())), "{flag}");
        }
        assert_eq!(
            format!("{:?}", load(example, &[]).unwrap()),
            format!("{:?}", Settings::default())
        );
    }
}
