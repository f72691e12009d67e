//! The two programs that a cluster can run, and how each is started.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use serde::{Deserialize, Serialize};

use super::error::{Context, Error};

/// The defaults of Kafka's own start scripts, under the variables that override them there.
const JVM_OPTIONS: [(&str, &str); 3] = [
    ("KAFKA_HEAP_OPTS", "-Xmx1G -Xms1G"),
    (
        "KAFKA_JVM_PERFORMANCE_OPTS",
        "-server -XX:+UseG1GC -XX:MaxGCPauseMillis=20 -XX:InitiatingHeapOccupancyPercent=35 \
         -XX:+ExplicitGCInvokesConcurrent -XX:MaxInlineLevel=15 -Djava.awt.headless=true",
    ),
    ("KAFKA_OPTS", ""),
];

/// Kafka's stock level, sent to standard output, which is the node's log file.
const LOG4J: &str = "\
rootLogger.level=INFO
rootLogger.appenderRef.out.ref=out
appender.out.type=Console
appender.out.name=out
appender.out.layout.type=PatternLayout
appender.out.layout.pattern=[%d] %p %m (%c)%n
";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Target {
    Acklog {
        binary: PathBuf,
    },
    /// Apache Kafka 4, from a folder that holds its jars in `libs/`.
    Kafka {
        home: PathBuf,
    },
}

impl Target {
    pub fn acklog(binary: impl Into<PathBuf>) -> Self {
        Self::Acklog {
            binary: binary.into(),
        }
    }

    pub fn kafka(home: impl Into<PathBuf>) -> Self {
        Self::Kafka { home: home.into() }
    }

    /// Kafka's version, from the name of its main jar.
    fn kafka_version(&self) -> Option<String> {
        let Self::Kafka { home } = self else {
            return None;
        };
        fs::read_dir(home.join("libs"))
            .ok()?
            .flatten()
            .find_map(|entry| {
                let name = entry.file_name().into_string().ok()?;
                let (_scala, version) = name.strip_prefix("kafka_")?.split_once('-')?;
                Some(version.strip_suffix(".jar")?.to_owned())
            })
    }

    /// Such as `Apache Kafka 4.1.0 on openjdk 17.0.15 2025-04-15`.
    pub(crate) fn describe(&self) -> String {
        match self.kafka_version() {
            Some(version) => {
                let java = java_version().unwrap_or_else(|| "an unknown Java".into());
                format!("Apache Kafka {version} on {java}")
            }
            None => format!("acklog {}", env!("CARGO_PKG_VERSION")),
        }
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        match self {
            Self::Acklog { binary } if !binary.is_file() => Err(Error::Invalid(format!(
                "there is no acklog binary at {}",
                binary.display()
            ))),
            Self::Kafka { home } if self.kafka_version().is_none() => Err(Error::Invalid(format!(
                "{} is not a Kafka installation: it has no libs/kafka_*.jar",
                home.display()
            ))),
            Self::Kafka { .. } if java().is_none() => Err(Error::Invalid(
                "Kafka needs Java 17 or later: put `java` on PATH, or set JAVA_HOME".to_owned(),
            )),
            _ => Ok(()),
        }
    }

    /// Generous: several JVMs may be starting on few cores.
    pub(super) fn start_timeout(&self) -> Duration {
        match self {
            Self::Acklog { .. } => Duration::from_secs(60),
            Self::Kafka { .. } => Duration::from_secs(240),
        }
    }

    pub(super) fn server_command(
        &self,
        config: &Path,
        jvm_options: &[String],
    ) -> Result<Vec<OsString>, Error> {
        let home = match self {
            Self::Acklog { binary } => {
                return Ok(vec![
                    binary.into(),
                    "broker".into(),
                    "--config".into(),
                    config.into(),
                ]);
            }
            Self::Kafka { home } => home,
        };
        let log4j = config.with_file_name("log4j2.properties");
        fs::write(&log4j, LOG4J).context(format!("write {}", log4j.display()))?;
        let mut logging = OsString::from("-Dlog4j2.configurationFile=");
        logging.push(log4j);

        let mut command = java_command(home);
        command.extend(jvm_options.iter().map(OsString::from));
        command.extend([logging, "kafka.Kafka".into(), config.into()]);
        Ok(command)
    }
}

pub(crate) fn jvm_options() -> Vec<String> {
    let chosen = JVM_OPTIONS
        .map(|(variable, default)| env::var(variable).unwrap_or_else(|_| default.to_owned()));
    chosen
        .iter()
        .flat_map(|options| options.split_whitespace())
        .map(str::to_owned)
        .collect()
}

fn java_version() -> Option<String> {
    let output = std::process::Command::new(java()?)
        .arg("--version")
        .output()
        .ok()?;
    String::from_utf8_lossy(&output.stdout)
        .lines()
        .next()
        .map(str::to_owned)
}

/// Kafka's format step.
pub(super) fn kafka_format_command(home: &Path, config: &Path, cluster_id: &str) -> Vec<OsString> {
    let mut command = java_command(home);
    let tool = [
        "-XX:TieredStopAtLevel=1",
        "kafka.tools.StorageTool",
        "format",
    ];
    command.extend(
        tool.into_iter()
            .chain(["-t", cluster_id, "-c"])
            .map(OsString::from),
    );
    command.push(config.into());
    command
}

fn java_command(home: &Path) -> Vec<OsString> {
    let java = java().unwrap_or_else(|| "java".into());
    // Without performance data, a killed JVM leaves no file in /tmp.
    vec![
        java.into(),
        "-XX:-UsePerfData".into(),
        "-cp".into(),
        home.join("libs/*").into(),
    ]
}

fn java() -> Option<PathBuf> {
    let home = env::var_os("JAVA_HOME").map(|home| PathBuf::from(home).join("bin"));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = home.into_iter().chain(env::split_paths(&path));
    folders
        .map(|folder| folder.join("java"))
        .find(|java| java.is_file())
}
