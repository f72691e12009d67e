//! SCRAM users that are kept in the cluster's metadata, not in a listener's settings.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::scram::{Hash, Verifier};

/// Finds a user's credential.
pub type StoredUsers = Arc<dyn Fn(ScramMechanism, &str) -> Option<ScramCredential> + Send + Sync>;

/// Each has Kafka's code for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ScramMechanism {
    Sha256 = 1,
    Sha512 = 2,
}

/// What a server keeps of a password. It is not enough to log in with.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScramCredential {
    pub(super) salt: Vec<u8>,
    pub iterations: u32,
    stored_key: Vec<u8>,
    server_key: Vec<u8>,
}

impl ScramMechanism {
    pub const ALL: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub(super) fn hash(self) -> Hash {
        match self {
            Self::Sha256 => Hash::sha256(),
            Self::Sha512 => Hash::sha512(),
        }
    }
}

impl ScramCredential {
    /// From what an admin client sends: the password after PBKDF2 with that salt.
    pub fn new(
        mechanism: ScramMechanism,
        salted_password: &[u8],
        salt: &[u8],
        iterations: u32,
    ) -> Self {
        let Verifier { stored, server, .. } = mechanism.hash().keys(salted_password).verifier;
        Self {
            salt: salt.to_vec(),
            iterations,
            stored_key: stored,
            server_key: server,
        }
    }

    pub(super) fn verifier(self, mechanism: ScramMechanism) -> Verifier {
        Verifier {
            hash: mechanism.hash(),
            stored: self.stored_key,
            server: self.server_key,
        }
    }
}

impl fmt::Debug for ScramCredential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScramCredential").finish_non_exhaustive()
    }
}
