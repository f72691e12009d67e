//! Kafka's config providers: `${env:NAME}`, `${file:PATH:KEY}` and `${dir:PATH:FILE}`.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::properties;

/// Ample for a chain of certificates.
const MAX_SECRET_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
enum Provider {
    Env,
    File,
    Directory,
}

/// Each with the name that needs no declaration, and the class that declares it under another.
const PROVIDERS: [(Provider, &str, &str); 3] = [
    (Provider::Env, "env", "EnvVarConfigProvider"),
    (Provider::File, "file", "FileConfigProvider"),
    (Provider::Directory, "dir", "DirectoryConfigProvider"),
];
const PACKAGE: &str = "org.apache.kafka.common.config.provider.";

/// Looks up what the references in a file's values stand for.
pub struct Providers<'a> {
    environment: &'a BTreeMap<OsString, OsString>,
    /// The class of each declared provider.
    classes: BTreeMap<String, String>,
}

impl<'a> Providers<'a> {
    /// Takes the providers' declarations out of `settings`.
    pub fn declared_in(
        settings: &mut BTreeMap<String, String>,
        environment: &'a BTreeMap<OsString, OsString>,
    ) -> Self {
        settings.remove("config.providers");
        let mut classes = BTreeMap::new();
        settings.retain(|name, class| {
            let provider = name.strip_prefix("config.providers.");
            let provider = provider.and_then(|rest| rest.strip_suffix(".class"));
            classes.extend(provider.map(|it| (it.to_owned(), class.trim().to_owned())));
            provider.is_none()
        });
        Self {
            environment,
            classes,
        }
    }

    /// Replaces every reference in a setting's value. What a provider gives is taken as it is.
    /// An error says why a reference has no value, and holds no secret.
    pub fn resolve(&self, value: &str) -> Result<String, String> {
        let (mut resolved, mut rest) = (String::new(), value);
        while let Some((before, after)) = rest.split_once("${")
            && let Some((reference, after)) = after.split_once('}')
        {
            resolved.push_str(before);
            resolved.push_str(&self.look_up(reference)?);
            rest = after;
        }
        Ok((resolved + rest).trim().to_owned())
    }

    fn look_up(&self, reference: &str) -> Result<String, String> {
        // It may be part of a password, so it is repeated only once it is known to be a reference.
        let (provider, rest) = reference.split_once(':').ok_or(
            "it has a ${...} that names no provider. Write ${env:NAME} for an environment \
             variable, which is also the way to give a value that holds these characters",
        )?;
        match (self.provider(provider)?, rest.split_once(':')) {
            (Provider::Env, None | Some(("", _))) => self.variable(rest.trim_start_matches(':')),
            (Provider::Env, Some(_)) => Err("write ${env:NAME}, with no path or default".into()),
            (Provider::File, Some((path, key))) => from_file(path, key),
            (Provider::Directory, Some((path, file))) => {
                let path = Path::new(path).join(file);
                read_secret(&path).map_err(|e| format!("cannot read {}: {e}", path.display()))
            }
            (_, None) => Err(format!("write ${{{provider}:PATH:NAME}}")),
        }
    }

    fn provider(&self, name: &str) -> Result<Provider, String> {
        let class = self.classes.get(name);
        let is_meant = |(_, short, simple): &&(Provider, &str, &str)| match class {
            Some(class) => class.strip_prefix(PACKAGE) == Some(simple),
            None => name == *short,
        };
        let found = PROVIDERS.iter().find(is_meant).map(|it| it.0);
        found.ok_or_else(|| {
            let what = class.map_or("an unknown config provider".to_owned(), |it| {
                format!("{it:.120}")
            });
            format!("it uses {what}; acklog has only Kafka's env, file and dir providers")
        })
    }

    fn variable(&self, name: &str) -> Result<String, String> {
        let value = self.environment.get(OsStr::new(name));
        match value.map(|value| value.to_str()) {
            // An empty one would mean the default, which is seldom what its template meant.
            None | Some(Some("")) => Err(format!(
                "the variable {name:.120} is unset or empty; set it"
            )),
            Some(None) => Err(format!("the variable {name:.120} is not UTF-8")),
            Some(Some(value)) => Ok(value.to_owned()),
        }
    }
}

fn from_file(path: &str, key: &str) -> Result<String, String> {
    let all = properties::read(Path::new(path)).map_err(|error| error.to_string())?;
    let last = all.into_iter().rfind(|property| property.key == key);
    let value = last.map(|property| property.value);
    (value.filter(|value| !value.is_empty()))
        .ok_or_else(|| format!("{path} gives no value for {key:.120}; add one"))
}

/// Without the line end that editors and `echo` add.
fn read_secret(path: &Path) -> io::Result<String> {
    let text = io::read_to_string(File::open(path)?.take(MAX_SECRET_BYTES + 1))?;
    match text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\r', '\n'])
    {
        _ if text.len() as u64 > MAX_SECRET_BYTES => Err(io::ErrorKind::FileTooLarge.into()),
        "" => Err(io::Error::other("it is empty")),
        secret => Ok(secret.to_owned()),
    }
}
