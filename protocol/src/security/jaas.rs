//! The names and passwords in a JAAS string: `some.LoginModule required name="value" ...;`.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use super::ConfigError;
use super::config::Value;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];
const SHAPE: &str = r#"write LOGIN_MODULE required name="value" name="value";"#;

/// What a client, or a node that dials another, logs in with.
#[derive(Clone)]
pub(super) struct Login {
    pub user: String,
    pub password: String,
}

pub(super) struct Jaas(BTreeMap<String, String>);

enum Token {
    Word(String),
    Equals,
    End,
}

impl Jaas {
    /// Errors repeat nothing of the text: in a broken one, any part may be a password.
    pub fn parse(value: Value<'_>) -> Result<Self, ConfigError> {
        let fail = |problem: &str| value.error(format!("{problem}; {SHAPE}"));
        let tokens = tokens(value.text).ok_or_else(|| fail("a quote is not closed"))?;
        let tokens = match &tokens[..] {
            [tokens @ .., Token::End] | tokens => tokens,
        };
        let [Token::Word(module), Token::Word(flag), options @ ..] = tokens else {
            return Err(fail("it does not begin with a login module and a flag"));
        };
        if !FLAGS.iter().any(|known| known.eq_ignore_ascii_case(flag)) {
            return Err(fail("`required` is missing after the login module"));
        }
        if !module.ends_with("PlainLoginModule") && !module.ends_with("ScramLoginModule") {
            return Err(fail("only PlainLoginModule and ScramLoginModule are known"));
        }
        let mut found = BTreeMap::new();
        for (option, number) in options.chunks(3).zip(1..) {
            let [Token::Word(name), Token::Equals, Token::Word(text)] = option else {
                return Err(fail(&format!("option {number} is not name=\"value\"")));
            };
            // Taken as it stands, a reference would be a password that anybody can guess.
            if text.starts_with("${") && text.ends_with('}') {
                return Err(fail(&format!(
                    "option {number} refers to a config provider, and none is supported"
                )));
            }
            if text.is_empty() {
                return Err(fail(&format!("option {number} is empty")));
            }
            found.insert(name.clone(), text.clone());
        }
        Ok(Self(found))
    }

    pub fn login(&self) -> Option<Login> {
        Some(Login {
            user: self.0.get("username")?.clone(),
            password: self.0.get("password")?.clone(),
        })
    }

    /// Those of the `user_NAME="password"` options.
    pub fn users(&self) -> impl Iterator<Item = Login> {
        self.0.iter().filter_map(|(name, password)| {
            Some(Login {
                user: name.strip_prefix("user_")?.to_owned(),
                password: password.clone(),
            })
        })
    }
}

fn tokens(text: &str) -> Option<Vec<Token>> {
    let (mut rest, mut tokens) = (text.chars().peekable(), Vec::new());
    while let Some(first) = rest.next() {
        tokens.push(match first {
            '=' => Token::Equals,
            ';' => Token::End,
            '"' | '\'' => Token::Word(quoted(&mut rest, first)?),
            _ if first.is_whitespace() => continue,
            _ => {
                let is_inside = |c: &char| !c.is_whitespace() && !"=;\"'".contains(*c);
                let tail = std::iter::from_fn(|| rest.next_if(is_inside));
                Token::Word(std::iter::once(first).chain(tail).collect())
            }
        });
    }
    Some(tokens)
}

fn quoted(rest: &mut Peekable<Chars<'_>>, quote: char) -> Option<String> {
    let mut word = String::new();
    loop {
        word.push(match rest.next()? {
            '\\' => match rest.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            end if end == quote => return Some(word),
            other => other,
        });
    }
}
