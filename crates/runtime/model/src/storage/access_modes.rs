//! The ways in which a volume may be mounted.

use std::ops::BitOr;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AccessModes(u8);

impl AccessModes {
    pub const READ_WRITE_ONCE: Self = Self(1);
    pub const READ_ONLY_MANY: Self = Self(2);
    pub const READ_WRITE_MANY: Self = Self(4);
    pub const READ_WRITE_ONCE_POD: Self = Self(8);

    const NAMED: [(Self, &'static str); 4] = [
        (Self::READ_WRITE_ONCE, "ReadWriteOnce"),
        (Self::READ_ONLY_MANY, "ReadOnlyMany"),
        (Self::READ_WRITE_MANY, "ReadWriteMany"),
        (Self::READ_WRITE_ONCE_POD, "ReadWriteOncePod"),
    ];

    pub(super) fn from_names(names: Option<&[String]>) -> Self {
        let listed = |name: &str| names.unwrap_or_default().iter().any(|listed| listed == name);
        Self::NAMED.into_iter().filter(|(_, name)| listed(name)).fold(Self(0), |all, (mode, _)| all | mode)
    }

    pub(super) fn names(self) -> Vec<String> {
        Self::NAMED.into_iter().filter(|&(mode, _)| self.contains(mode)).map(|(_, name)| name.to_owned()).collect()
    }

    /// Whether every one of `modes` is included.
    pub fn contains(self, modes: Self) -> bool {
        self.0 & modes.0 == modes.0
    }

    /// Whether the volume may be attached to several nodes at once. No modes at all forbid nothing.
    pub fn allows_multi_attach(self) -> bool {
        self.0 == 0 || self.contains(Self::READ_ONLY_MANY) || self.contains(Self::READ_WRITE_MANY)
    }
}

impl BitOr for AccessModes {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
