//! Checking an operator's options against those that a backend declares.

use proofbay_plugin_api::OptionSpec;

use crate::{Library, one_line};

/// An option, or an option's value, that the backend does not accept.
#[derive(Debug, thiserror::Error)]
#[error("the backend {backend:?} has no {unknown}; {hint}")]
pub struct OptionError {
    backend: String,
    unknown: String,
    hint: String,
}

impl Library {
    /// Every option of the backend, with the last value that `given` has for it, or its default.
    pub fn complete_options(
        &self,
        given: &[(String, String)],
    ) -> Result<Vec<(String, String)>, OptionError> {
        let specs = &self.description().options;
        let mut options = Vec::from_iter(
            specs.iter().map(|spec| (spec.name.to_string(), spec.default.to_string())),
        );
        for (name, value) in given {
            let index = specs.iter().position(|spec| spec.name.eq_ignore_ascii_case(name));
            let names = || specs.iter().map(|spec| spec.name.as_str()).collect();
            let index =
                index.ok_or_else(|| self.refusal(format!("option {name:?}"), name, names()))?;
            options[index].1 = self.checked_value(&specs[index], value)?;
        }
        Ok(options)
    }

    /// Checks a value, and returns it as the backend will get it. If the option's choices are its only
    /// values, the result is the matching choice, spelled as the backend lists it.
    fn checked_value(&self, spec: &OptionSpec, value: &str) -> Result<String, OptionError> {
        if !spec.lists_every_value() {
            return Ok(value.into());
        }
        let choices = Vec::from_iter(spec.choices.iter().map(|choice| choice.as_str()));
        let exact = choices.iter().find(|choice| **choice == value);
        match exact.or_else(|| choices.iter().find(|choice| choice.eq_ignore_ascii_case(value))) {
            Some(choice) => Ok((*choice).into()),
            None => {
                let unknown = format!("value {value:?} for its option {}", one_line(&spec.name));
                Err(self.refusal(unknown, value, choices))
            }
        }
    }

    fn refusal(&self, unknown: String, typed: &str, known: Vec<&str>) -> OptionError {
        let hint = match nearest(typed, known.iter().copied()) {
            Some(near) => format!("did you mean {near:?}?"),
            None if known.is_empty() => "it takes none".into(),
            None => format!("it takes {}", one_line(&known.join(", "))),
        };
        OptionError { backend: self.description().name.to_string(), unknown, hint }
    }
}

/// The name in `known` that is most similar to `typed`, or `None` if no name is close.
pub fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let scored =
        known.into_iter().map(|name| (strsim::jaro_winkler(&typed.to_lowercase(), name), name));
    scored
        .filter(|&(score, _)| score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// Splits a command line's `KEY=VALUE`.
pub fn parse_option(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.trim().into(), value.trim().into()))
}
