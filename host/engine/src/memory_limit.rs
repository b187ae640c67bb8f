//! How much memory this process may use.

use std::fs::read_to_string;
use std::path::Path;

/// The machine's memory, or the tightest limit of this process's cgroups (v1 or v2), whichever is less.
pub fn memory_limit() -> u64 {
    let system = rustix::system::sysinfo();
    let machine = system.totalram * u64::from(system.mem_unit);
    let membership = read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_limit(&membership, Path::new("/sys/fs/cgroup"))
        .map_or(machine, |limit| limit.min(machine))
}

/// The tightest memory limit of the cgroups in `membership`, which has a line `id:controllers:path` for
/// each hierarchy. All ancestors are checked too: their limits also apply, and in a container only the
/// root of the mount may exist.
fn cgroup_limit(membership: &str, mount: &Path) -> Option<u64> {
    let files = membership.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (root, names): (_, &[_]) = match controllers {
            "" => (mount.to_owned(), &["memory.max", "memory.high"]),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (mount.join("memory"), &["memory.limit_in_bytes"])
            }
            _ => return None,
        };
        let groups = Path::new(path.trim_start_matches('/')).ancestors();
        Some(
            groups
                .map(move |group| root.join(group))
                .flat_map(move |folder| names.iter().map(move |name| folder.join(name))),
        )
    });
    files.flatten().filter_map(|file| read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_limit_of_either_version_binds() {
        let mount = tempfile::tempdir().unwrap();
        for (file, contents) in [
            ("slice/memory.max", "4096\n"),
            ("slice/unit/memory.max", "max\n"),
            ("slice/unit/memory.high", "8192\n"),
            ("memory/memory.limit_in_bytes", "2048\n"),
        ] {
            let path = mount.path().join(file);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, contents).unwrap();
        }
        let limit = |membership| cgroup_limit(membership, mount.path());
        assert_eq!(limit("0::/slice/unit\n"), Some(4096));
        assert_eq!(limit("5:cpu:/a\n4:memory,hugetlb:/docker/unseen\n"), Some(2048));
        assert_eq!(limit("0::/\n"), None);
    }
}
