//! Settings whose value is one of a few words.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$about])* #[serde(rename = $word)] $variant,)*
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self {
                    $(Self::$variant => $word,)*
                })
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                match text {
                    $($word => Ok(Self::$variant),)*
                    _ => {
                        let words = [$($word),*].join(", ");
                        Err(format!("{text:?} is not one of {words}"))
                    }
                }
            }
        }
    };
}

choice! {
    /// How the records of a fixed rate are spaced.
    Arrivals {
        Uniform = "uniform",
        Poisson = "poisson",
    }
}

choice! {
    /// How keys are drawn, which decides each record's partition.
    Keys {
        /// A producer stays on one partition for a batch's worth of records, as Java's does.
        None = "none",
        /// Ten thousand keys in turn, for each producer.
        RoundRobin = "round-robin",
        Random = "random",
    }
}

choice! {
    Compression {
        None = "none",
        Gzip = "gzip",
        Snappy = "snappy",
        Lz4 = "lz4",
        Zstd = "zstd",
    }
}

choice! {
    /// A stock client whose defaults and habits the generator can take.
    ClientProfile {
        Java = "java",
        Librdkafka = "librdkafka",
        FranzGo = "franz-go",
        KafkaGo = "kafka-go",
    }
}
