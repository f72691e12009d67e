//! Apache Kafka as a cluster's program.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use serde::{Deserialize, Serialize};

use super::program::{Lines, NodeFiles, Program, Timing};
use crate::cluster::error::{Context, Error};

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
pub(super) struct Kafka {
    /// Empty if the user has not said where it is.
    pub home: PathBuf,
}

impl Program for Kafka {
    fn check(&self) -> Result<(), Error> {
        let problem = if self.home.as_os_str().is_empty() {
            "the target `kafka` needs --kafka-home or KAFKA_HOME; `scripts/fetch-kafka` fetches a \
             Kafka and prints its folder"
                .to_owned()
        } else if self.version().is_none() {
            let home = self.home.display();
            format!("{home} is not a Kafka installation: it has no libs/kafka_*.jar")
        } else if java().is_none() {
            "Kafka needs Java 17 or later: put `java` on PATH, or set JAVA_HOME".to_owned()
        } else {
            return Ok(());
        };
        Err(Error::Invalid(problem))
    }

    fn describe(&self) -> String {
        let version = self.version().unwrap_or_default();
        let java = java_version().unwrap_or_else(|| "an unknown Java".into());
        format!("Apache Kafka {version} on {java}")
    }

    fn timing(&self) -> Timing {
        Timing {
            // Several JVMs may be starting on few cores.
            start_timeout: Duration::from_secs(240),
            session_timeout: Duration::from_secs(9),
            notices_death: false,
            restart: Duration::from_secs(6),
            topic_setup: Duration::from_millis(1500),
        }
    }

    fn jvm_options(&self) -> Option<Vec<String>> {
        let chosen = JVM_OPTIONS
            .map(|(variable, default)| env::var(variable).unwrap_or_else(|_| default.to_owned()));
        let words = chosen.iter().flat_map(|options| options.split_whitespace());
        Some(words.map(str::to_owned).collect())
    }

    /// By default Kafka takes minutes to free disk space, and no scheduler looks at `flush.ms`.
    fn prompt_housekeeping(&self, flush_interval: Option<Duration>) -> Lines {
        let flush_check_ms = flush_interval.map(|interval| (interval.as_millis() / 10).max(1));
        [
            ("log.initial.task.delay.ms", 1000),
            ("log.retention.check.interval.ms", 500),
            ("log.segment.delete.delay.ms", 200),
        ]
        .into_iter()
        .chain(flush_check_ms.map(|ms| ("log.flush.scheduler.interval.ms", ms)))
        .map(|(key, ms)| (key, ms.to_string()))
        .collect()
    }

    fn format(&self, node: &NodeFiles) -> Result<Option<Vec<OsString>>, Error> {
        let (id, cluster_id) = (node.id, node.cluster_id);
        let identity = node.data_dir.join("meta.properties");
        if identity.exists() {
            return Ok(None);
        }
        if node.is_controller {
            let mut command = self.java_command();
            let tool = ["-XX:TieredStopAtLevel=1", "kafka.tools.StorageTool"];
            let arguments = ["format", "-t", cluster_id, "-c"];
            command.extend(tool.into_iter().chain(arguments).map(OsString::from));
            command.push(node.config.into());
            return Ok(Some(command));
        }
        // This is all that a broker reads of the format step's output, and it spares a JVM.
        let text = format!("version=1\ncluster.id={cluster_id}\nnode.id={id}\n");
        fs::create_dir_all(node.data_dir)
            .and_then(|()| fs::write(&identity, text))
            .context(format!("write {}", identity.display()))?;
        // A power cut must not take it.
        let synced = fs::File::open(&identity).and_then(|file| file.sync_all());
        synced.context(format!("sync {}", identity.display()))?;
        Ok(None)
    }

    fn server_command(&self, node: &NodeFiles) -> Result<Vec<OsString>, Error> {
        let log4j = node.config.with_file_name("log4j2.properties");
        fs::write(&log4j, LOG4J).context(format!("write {}", log4j.display()))?;
        let mut logging = OsString::from("-Dlog4j2.configurationFile=");
        logging.push(log4j);

        let mut command = self.java_command();
        command.extend(node.jvm_options.iter().map(OsString::from));
        command.extend([logging, "kafka.Kafka".into(), node.config.into()]);
        Ok(command)
    }
}

impl Kafka {
    /// From the name of its main jar.
    fn version(&self) -> Option<String> {
        let mut jars = fs::read_dir(self.home.join("libs")).ok()?.flatten();
        jars.find_map(|jar| {
            let name = jar.file_name().into_string().ok()?;
            let (_scala, version) = name.strip_prefix("kafka_")?.split_once('-')?;
            Some(version.strip_suffix(".jar")?.to_owned())
        })
    }

    fn java_command(&self) -> Vec<OsString> {
        let java = java().unwrap_or_else(|| "java".into());
        let jars = self.home.join("libs/*");
        // Without performance data, a killed JVM leaves no file in /tmp.
        let no_files = "-XX:-UsePerfData";
        vec![java.into(), no_files.into(), "-cp".into(), jars.into()]
    }
}

fn java_version() -> Option<String> {
    let mut java = std::process::Command::new(java()?);
    let output = java.arg("--version").output().ok()?;
    let text = String::from_utf8_lossy(&output.stdout);
    text.lines().next().map(str::to_owned)
}

fn java() -> Option<PathBuf> {
    let home = env::var_os("JAVA_HOME").map(|home| PathBuf::from(home).join("bin"));
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = home.into_iter().chain(env::split_paths(&path));
    folders
        .map(|folder| folder.join("java"))
        .find(|java| java.is_file())
}
