//! Which of a backend's devices are used, and for which kinds.

use crate::{BackendChoice, Failure, Kind};

/// A device that is to be used.
pub(super) struct Placement {
    pub(super) ordinal: u32,
    /// The only kinds that the device accepts. If this is empty, it accepts all kinds.
    pub(super) reserved_for: Vec<&'static str>,
}

/// A device's model and its UUID, which may be empty.
type NameAndUuid<'a> = (&'a str, &'a str);

impl BackendChoice {
    /// The ordinals of the `devices` that would accept jobs of `kind` under this choice.
    #[doc(hidden)]
    pub fn ordinals_for(
        &self,
        kind: Kind,
        backend: &str,
        devices: &[NameAndUuid<'_>],
    ) -> Result<Vec<u32>, Failure> {
        Ok(self
            .placements(backend, devices)?
            .into_iter()
            .filter(|placement| kind.is_allowed_by(&placement.reserved_for))
            .map(|placement| placement.ordinal)
            .collect())
    }

    pub(super) fn placements(
        &self,
        backend: &str,
        devices: &[NameAndUuid<'_>],
    ) -> Result<Vec<Placement>, Failure> {
        let chosen = self.devices.iter().map(|wanted| find(wanted, backend, devices));
        let chosen: Vec<_> = chosen.collect::<Result<_, _>>()?;
        let mut placements: Vec<_> = (0..devices.len() as u32)
            .filter(|ordinal| chosen.is_empty() || chosen.contains(ordinal))
            .map(|ordinal| Placement { ordinal, reserved_for: Vec::new() })
            .collect();
        for (kind, device) in &self.reserved {
            let ordinal = find(device, backend, devices)?;
            let placement = placements.iter_mut().find(|placement| placement.ordinal == ordinal);
            let unused = format!("device {device:?} is reserved, but is not among those to use");
            placement.ok_or(Failure::Backend(unused))?.reserved_for.push(kind);
        }
        match placements.is_empty() {
            true => Err(Failure::Backend(format!("{backend:?} finds no device"))),
            false => Ok(placements),
        }
    }
}

/// Finds the device whose ordinal or UUID is `wanted`, and returns its ordinal.
fn find(wanted: &str, backend: &str, devices: &[NameAndUuid<'_>]) -> Result<u32, Failure> {
    let all = || (0..).zip(devices);
    let is_wanted = |(ordinal, (_, uuid)): &(u32, &NameAndUuid<'_>)| {
        wanted.trim().parse() == Ok(*ordinal) || !uuid.is_empty() && bare(uuid) == bare(wanted)
    };
    all().find(is_wanted).map(|(ordinal, _)| ordinal).ok_or_else(|| {
        let list = all().map(|(ordinal, (name, uuid))| format!("{ordinal} ({name} {uuid})"));
        let list = list.collect::<Vec<_>>().join(", ").replace(" )", ")");
        Failure::Backend(format!("{backend:?} has no device {wanted:?}; it has [{list}]"))
    })
}

/// A UUID in lower case, without NVIDIA's prefix. `nvidia-smi` writes `GPU-` for a whole card and
/// `MIG-` for a part of one, but the driver gives a backend only the number.
fn bare(uuid: &str) -> String {
    let uuid = uuid.trim().to_ascii_lowercase();
    ["gpu-", "mig-"].iter().find_map(|prefix| uuid.strip_prefix(prefix)).unwrap_or(&uuid).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uuid_is_taken_with_either_of_nvidias_prefixes() {
        let devices = [("card", "GPU-aa-01"), ("part", "GPU-bb-02"), ("other", "")];
        for wanted in ["MIG-bb-02", " mig-BB-02", "GPU-bb-02", "1"] {
            assert_eq!(find(wanted, "cuda", &devices).unwrap(), 1, "{wanted}");
        }
        for wanted in ["MIG-cc-03", "MIG-", "MIG-1", ""] {
            assert!(find(wanted, "cuda", &devices).is_err(), "{wanted}");
        }
    }
}
