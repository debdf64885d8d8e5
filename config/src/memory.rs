use sysinfo::{MemoryRefreshKind, RefreshKind, System};

/// The memory that this process may use: the machine's, or less if a cgroup says so.
pub fn available() -> usize {
    let ram = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let machine = System::new_with_specifics(ram).total_memory() as usize;
    let groups = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = |file: String| std::fs::read_to_string(file).ok()?.trim().parse().ok();
    limit_files(&groups).into_iter().filter_map(limit).fold(machine, usize::min)
}

/// The files that may limit a member of these cgroups. A limit on any ancestor counts, as a
/// systemd slice's does.
fn limit_files(groups: &str) -> Vec<String> {
    let mut files = Vec::new();
    for line in groups.lines() {
        let (root, name, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        let file = |group: &std::path::Path| format!("{root}{}", group.join(name).display());
        files.extend(std::path::Path::new(group).ancestors().map(file));
    }
    files
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_cgroup_versions_are_searched_up_to_the_root() {
        assert_eq!(
            super::limit_files("5:cpu:/x\n4:memory:/\n0::/a/b\n"),
            [
                "/sys/fs/cgroup/memory/memory.limit_in_bytes",
                "/sys/fs/cgroup/a/b/memory.max",
                "/sys/fs/cgroup/a/memory.max",
                "/sys/fs/cgroup/memory.max",
            ]
        );
    }
}
