//! Takes private paths, host names and secrets out of text that will be published.

use std::net::IpAddr;
use std::path::Path;

const PATH: &str = "<path>";
const HOST: &str = "<host>";

/// Text such as an error message, without absolute paths and without addresses other than
/// loopback.
pub(crate) fn scrub(text: &str) -> String {
    let separator = |c: char| c.is_whitespace() || "=,;\"'`()".contains(c);
    let mut clean = String::with_capacity(text.len());
    for piece in text.split_inclusive(separator) {
        let word = piece
            .trim_end_matches(separator)
            .trim_end_matches([':', '.']);
        clean += &scrub_word(word);
        clean += &piece[word.len()..];
    }
    clean
}

/// Whether the value of a setting or flag with this name must not be published.
pub(crate) fn is_secret(name: &str) -> bool {
    ["password", "secret", "jaas", "token", "username", ".key"]
        .iter()
        .any(|word| name.contains(word))
}

fn scrub_word(word: &str) -> String {
    if let Some((scheme, rest)) = word.split_once("://") {
        let address = rest.split('/').next().unwrap_or(rest);
        return format!("{scheme}://{}", hide_host(address));
    }
    if is_private_path(word) {
        return hide_path(word);
    }
    if let Some((before, _)) = word.split_once(":/") {
        return format!("{}:{PATH}", scrub_word(before));
    }
    let is_address = word.parse::<IpAddr>().is_ok()
        || split_port(word).is_some_and(|(host, _)| {
            host.contains(|c: char| c.is_ascii_alphabetic() || c == '.' || c == '[')
        });
    if is_address {
        hide_host(word)
    } else {
        word.into()
    }
}

fn is_private_path(word: &str) -> bool {
    let system = ["/dev/loop", "/proc/", "/sys/"]
        .iter()
        .any(|root| word.starts_with(root));
    word.len() > 1
        && !system
        && ["/", "~/", "../"]
            .iter()
            .any(|start| word.starts_with(start))
}

/// The name of a plan or a workload says what ran, so it stays.
fn hide_path(path: &str) -> String {
    match path.rsplit_once('/') {
        Some((_, name)) if [".toml", ".yaml", ".yml"].iter().any(|e| name.ends_with(e)) => {
            format!("{PATH}/{name}")
        }
        _ => PATH.into(),
    }
}

fn split_port(address: &str) -> Option<(&str, &str)> {
    address
        .rsplit_once(':')
        .filter(|(_, port)| port.len() > 1 && port.parse::<u16>().is_ok())
}

fn hide_host(address: &str) -> String {
    let is_loopback = |host: &str| {
        host == "localhost"
            || host
                .trim_matches(['[', ']'])
                .parse()
                .is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    match split_port(address) {
        _ if is_loopback(address) => address.into(),
        Some((host, _)) if is_loopback(host) => address.into(),
        Some((_, port)) if address.parse::<IpAddr>().is_err() => format!("{HOST}:{port}"),
        _ => HOST.into(),
    }
}

/// The command as a shell would take it. Paths below `working_dir` become relative.
pub(super) fn command_line(arguments: &[String], working_dir: &Path) -> String {
    let mut words = vec!["acklog".to_owned()];
    let mut previous = "";
    for argument in arguments {
        words.push(
            match argument
                .split_once('=')
                .filter(|_| argument.starts_with("--"))
            {
                Some((flag, value)) => format!("{flag}={}", clean_value(flag, value, working_dir)),
                None if argument.starts_with("--") => quote(argument),
                None => clean_value(previous, argument, working_dir),
            },
        );
        previous = if argument.contains('=') { "" } else { argument };
    }
    words.join(" ")
}

fn clean_value(flag: &str, value: &str, working_dir: &Path) -> String {
    let inside = Path::new(value).strip_prefix(working_dir).ok();
    // Every path is below the root, and below `/home` a user's name comes first.
    let inside = inside.filter(|_| working_dir.components().count() > 2);
    quote(&match (value.split_once('='), inside) {
        _ if flag.starts_with("--") && is_secret(flag) => "<secret>".into(),
        _ if flag.starts_with("--bootstrap") => {
            let addresses = value
                .split(',')
                .map(|a| a.rsplit("://").next().unwrap_or(a));
            addresses.map(hide_host).collect::<Vec<_>>().join(",")
        }
        (_, Some(relative)) => Path::new(".").join(relative).display().to_string(),
        _ if is_private_path(value) => hide_path(value),
        (Some((key, _)), _) if is_secret(key) => format!("{key}=<secret>"),
        (Some((key, path)), _) if is_private_path(path) => format!("{key}={}", hide_path(path)),
        _ => scrub(value),
    })
}

fn quote(word: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.,/:=+@%".contains(c);
    if !word.is_empty() && word.chars().all(plain) {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_lose_paths_and_addresses() {
        for (private, public) in [
            (
                "cannot open /home/ann/x.log: denied.",
                "cannot open <path>: denied.",
            ),
            (
                "to db7.corp:9092, 10.1.2.3 (fe80::1)",
                "to <host>:9092, <host> (<host>)",
            ),
            (
                "-Xlog:gc:/home/ann/gc -Dx=/opt/k",
                "-Xlog:gc:<path> -Dx=<path>",
            ),
            ("listeners=SSL://db7:9093", "listeners=SSL://<host>:9093"),
        ] {
            assert_eq!(scrub(private), public);
        }
        let harmless = "needs root; 5 records/s at 12:30 to 127.0.0.1:4000, Kafka 4.1.0 / ISR 1,3";
        assert_eq!(scrub(harmless), harmless);
    }

    #[test]
    fn a_command_keeps_only_what_is_needed_to_repeat_it() {
        let line = |text: &str| {
            let arguments: Vec<_> = text.split('|').map(String::from).collect();
            command_line(&arguments, Path::new("/home/ann/src"))
        };
        assert_eq!(
            line("lab|/home/ann/src/a.toml|--dir=/home/ann/my disk|--rate|p99<5ms|--out|runs/x"),
            "acklog lab ./a.toml --dir='<path>' --rate 'p99<5ms' --out runs/x"
        );
        assert_eq!(
            line("load|--bootstrap-server|db7,localhost:1234|--set|sasl.jaas.config=a b|../p.toml"),
            "acklog load --bootstrap-server '<host>,localhost:1234' \
             --set 'sasl.jaas.config=<secret>' '<path>/p.toml'"
        );
    }
}
