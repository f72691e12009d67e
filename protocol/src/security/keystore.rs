//! Java's key and trust stores, JKS and PKCS #12, and encrypted PKCS #8 keys.
//!
//! A store's own checksum is not verified: it is the user's file, and a wrong password shows when
//! something fails to decrypt.

use bytes::Buf;
use der::asn1::AnyRef;
use der::{Decode, Encode};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};

use super::certificate::{elements, oid};

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const JKS_KEY_ENTRY: u32 = 1;
const PKCS7_DATA: &str = "1.2.840.113549.1.7.1";
const KEY_BAG: &str = "1.2.840.113549.1.12.10.1.1";
const ENCRYPTED_KEY_BAG: &str = "1.2.840.113549.1.12.10.1.2";
const CERTIFICATE_BAG: &str = "1.2.840.113549.1.12.10.1.3";

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum StoreError {
    #[error("it is not a PEM, PKCS12 or JKS file")]
    Malformed,
    #[error("the password does not open it")]
    Password,
    #[error(
        "it is encrypted with RC2 or DES; convert it with \
         `openssl pkcs12 -legacy -nodes -in STORE -out FILE`"
    )]
    Cipher,
}
use StoreError::*;

/// What a store holds, in DER.
#[derive(Default)]
pub(super) struct Store {
    /// In the file's order, but with a key's chain first where the format says which that is.
    pub certificates: Vec<Vec<u8>>,
    /// The first private key, or why it cannot be had. A trust store needs none.
    pub key: Option<Result<Vec<u8>, StoreError>>,
}

impl Store {
    pub fn read(bytes: &[u8], password: &str, key_password: &str) -> Result<Self, StoreError> {
        let mut store = Self::default();
        match bytes.strip_prefix(&JKS_MAGIC) {
            Some(rest) => store.read_jks(rest, key_password).ok_or(Malformed)?,
            None => store.read_pkcs12(bytes, password, key_password)?,
        }
        Ok(store)
    }

    fn read_jks(&mut self, mut bytes: &[u8], password: &str) -> Option<()> {
        fn field<'a>(bytes: &mut &'a [u8], length_bytes: usize) -> Option<&'a [u8]> {
            let length = bytes.try_get_uint(length_bytes).ok()?;
            bytes.split_off(..length as usize)
        }
        let certificate = |bytes: &mut &[u8]| {
            field(bytes, 2)?; // its type
            field(bytes, 4).map(<[u8]>::to_vec)
        };
        bytes.try_get_u32().ok()?; // version
        for _ in 0..bytes.try_get_u32().ok()? {
            let kind = bytes.try_get_u32().ok()?;
            field(&mut bytes, 2)?; // alias
            bytes.try_get_u64().ok()?; // date
            if kind != JKS_KEY_ENTRY {
                self.certificates.push(certificate(&mut bytes)?);
                continue;
            }
            let key = field(&mut bytes, 4)?;
            let chain = (0..bytes.try_get_u32().ok()?).map(|_| certificate(&mut bytes));
            let chain = chain.collect::<Option<Vec<_>>>()?;
            if self.key.is_none() {
                self.key = Some(decrypt_jks_key(key, password));
                self.certificates.splice(..0, chain);
            }
        }
        Some(())
    }

    fn read_pkcs12(
        &mut self,
        bytes: &[u8],
        password: &str,
        key_password: &str,
    ) -> Result<(), StoreError> {
        let safes = parse(at(parse(bytes)?, &[1, 1, 0])?.value())?;
        for safe in elements(safes).ok_or(Malformed)? {
            let content = at(safe, &[1, 0])?;
            let bags = match oid(at(safe, &[0])?).as_deref() {
                Some(PKCS7_DATA) => content.value().to_vec(),
                _ => decrypt(at(content, &[1, 1])?, at(content, &[1, 2])?, password)?,
            };
            for bag in elements(parse(&bags)?).ok_or(Malformed)? {
                let value = at(bag, &[1, 0])?;
                let whole = || value.to_der().map_err(|_| Malformed);
                match oid(at(bag, &[0])?).as_deref() {
                    Some(CERTIFICATE_BAG) => {
                        self.certificates.push(at(value, &[1, 0])?.value().to_vec())
                    }
                    Some(KEY_BAG) => _ = self.key.get_or_insert_with(whole),
                    Some(ENCRYPTED_KEY_BAG) if self.key.is_none() => {
                        let key = whole()?;
                        let opened = decrypt_key(&key, key_password);
                        self.key = Some(opened.or_else(|_| decrypt_key(&key, password)));
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// Takes an `EncryptedPrivateKeyInfo`.
pub(super) fn decrypt_key(bytes: &[u8], password: &str) -> Result<Vec<u8>, StoreError> {
    let info = parse(bytes)?;
    decrypt(at(info, &[0])?, at(info, &[1])?, password)
}

fn decrypt(scheme: AnyRef<'_>, data: AnyRef<'_>, password: &str) -> Result<Vec<u8>, StoreError> {
    let scheme: pkcs5::EncryptionScheme = scheme.decode_as().map_err(|_| Cipher)?;
    scheme.pbes2().ok_or(Cipher)?;
    // One wrong password in 256 gives valid padding.
    let plain = scheme.decrypt(password, data.value()).ok();
    plain.filter(|plain| parse(plain).is_ok()).ok_or(Password)
}

/// The key lies between a salt and a checksum, masked by a chain of hashes of the password.
fn decrypt_jks_key(info: &[u8], password: &str) -> Result<Vec<u8>, StoreError> {
    let password: Vec<u8> = password.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let hash = |bytes: &[u8]| digest(&SHA1_FOR_LEGACY_USE_ONLY, &[&password, bytes].concat());
    let mut masked = at(parse(info)?, &[1])?.value();
    let mut mask = masked
        .split_off(..SHA1_OUTPUT_LEN)
        .ok_or(Malformed)?
        .to_vec();
    let (masked, checksum) = masked
        .split_last_chunk::<SHA1_OUTPUT_LEN>()
        .ok_or(Malformed)?;
    let mut key = Vec::new();
    for chunk in masked.chunks(SHA1_OUTPUT_LEN) {
        mask = hash(&mask).as_ref().to_vec();
        key.extend(chunk.iter().zip(&mask).map(|(byte, mask)| byte ^ mask));
    }
    (hash(&key).as_ref() == checksum)
        .then_some(key)
        .ok_or(Password)
}

fn parse(bytes: &[u8]) -> Result<AnyRef<'_>, StoreError> {
    AnyRef::from_der(bytes).map_err(|_| Malformed)
}

/// The element that these indexes lead to, one for each level.
fn at<'a>(outer: AnyRef<'a>, path: &[usize]) -> Result<AnyRef<'a>, StoreError> {
    let inner = |outer, &index: &usize| elements(outer)?.get(index).copied();
    path.iter().try_fold(outer, inner).ok_or(Malformed)
}
