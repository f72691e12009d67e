//! The oldest kernel that the guarantees hold on.

use std::io;

/// Before it, `fdatasync` could succeed although the kernel had failed to write the file's pages,
/// if that happened before the file was opened. Recovery relies on hearing of such a failure.
const OLDEST: (u32, u32) = (4, 17);

/// Fails on a kernel older than Linux 4.17.
pub fn check_kernel() -> io::Result<()> {
    check(&rustix::system::uname().release().to_string_lossy())
}

fn check(release: &str) -> io::Result<()> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    match (numbers.next(), numbers.next()) {
        (Some(Ok(major)), Some(Ok(minor))) if (major, minor) < OLDEST => {
            let (major, minor) = OLDEST;
            let message = format!(
                "this is Linux {release}, which can hide a failed write from fsync; \
                 run on Linux {major}.{minor} or later"
            );
            Err(io::Error::new(io::ErrorKind::Unsupported, message))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_old_kernels_are_refused() {
        let releases = [
            "3.10.0-1160.el7",
            "4.9.0",
            "4.17",
            "4.18.0-553.el8",
            "6.1-rc1",
            "10.0",
        ];
        let accepted = releases.map(|release| super::check(release).is_ok());
        assert_eq!(accepted, [false, false, true, true, true, true]);
    }
}
