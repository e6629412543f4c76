//! The memory limit of this process's control group, and of those that it is nested in.

use std::path::Path;

/// The smallest of those limits, in bytes. `None` off Linux, or if no group has a limit.
pub fn memory_limit() -> Option<u64> {
    min_limit(|path| std::fs::read_to_string(path).ok())
}

fn min_limit(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let groups = read(Path::new("/proc/self/cgroup"))?;
    let mounts = read(Path::new("/proc/self/mountinfo"))?;
    let mut limits = Vec::new();
    for mount in mounts.lines().filter_map(Mount::parse) {
        // A container's mount starts at its own group, and hides those above.
        let Some(Ok(inner)) = mount.group(&groups).map(|group| group.strip_prefix(mount.root))
        else {
            continue;
        };
        for group in inner.ancestors() {
            let text = read(&Path::new(mount.point).join(group).join(mount.limit_file()));
            // Version 2 writes "max" for no limit.
            limits.extend(text.and_then(|text| text.trim().parse::<u64>().ok()));
        }
    }
    limits.into_iter().min()
}

/// A hierarchy of groups that can limit memory.
struct Mount<'a> {
    /// The group that is at the mount point.
    root: &'a str,
    point: &'a str,
    is_version_2: bool,
}

fn lists_memory_controller(list: &str) -> bool {
    list.split(',').any(|name| name == "memory")
}

impl<'a> Mount<'a> {
    /// From a line of mountinfo, which proc(5) describes.
    fn parse(line: &'a str) -> Option<Self> {
        let (location, filesystem) = line.split_once(" - ")?;
        let is_version_2 = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => true,
            ["cgroup", _, options] if lists_memory_controller(options) => false,
            _ => return None,
        };
        let mut fields = location.split(' ').skip(3);
        Some(Self { root: fields.next()?, point: fields.next()?, is_version_2 })
    }

    /// The process's group in this hierarchy, from lines of `number:controllers:path`.
    fn group<'b>(&self, groups: &'b str) -> Option<&'b Path> {
        groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            let is_here = if self.is_version_2 {
                controllers.is_empty()
            } else {
                lists_memory_controller(controllers)
            };
            is_here.then(|| Path::new(path))
        })
    }

    fn limit_file(&self) -> &'static str {
        if self.is_version_2 { "memory.max" } else { "memory.limit_in_bytes" }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_among(files: &[[&str; 2]]) -> Option<u64> {
        min_limit(|path| {
            files.iter().find(|[name, _]| Path::new(name) == path).map(|[_, text]| text.to_string())
        })
    }

    #[test]
    fn the_smallest_limit_along_the_path_applies() {
        let files = [
            ["/proc/self/cgroup", "0::/jobs/user/step\n"],
            ["/proc/self/mountinfo", "30 23 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw\n"],
            ["/cg/jobs/memory.max", "9000\n"],
            ["/cg/jobs/user/memory.max", "2000\n"],
            ["/cg/jobs/user/step/memory.max", "max\n"],
            ["/cg/other/memory.max", "1\n"],
        ];
        assert_eq!(limit_among(&files), Some(2000));
        assert_eq!(limit_among(&files[..2]), None);
        assert_eq!(limit_among(&[]), None);
    }

    #[test]
    fn version_1_is_found_below_a_containers_root() {
        let mounts = "37 36 0:33 / /cg/cpu rw - cgroup cgroup rw,cpu\n\
                      40 36 0:36 /docker/a /cg/memory rw - cgroup cgroup rw,memory\n\
                      46 36 0:42 / /cg/unified rw - cgroup2 cgroup2 rw\n";
        let files = [
            ["/proc/self/cgroup", "4:memory:/docker/a/job\n1:cpu:/\n0::/\n"],
            ["/proc/self/mountinfo", mounts],
            ["/cg/memory/memory.limit_in_bytes", "9223372036854771712\n"],
            ["/cg/memory/job/memory.limit_in_bytes", "3000\n"],
        ];
        assert_eq!(limit_among(&files), Some(3000));
    }
}
