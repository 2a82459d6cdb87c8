//! The membership tree: the relay through which each member attaches. The coordinator stores the whole list,
//! and sends each relay its subtree.

use std::collections::BTreeSet;

use myrmex_proto::Member;

/// Returns the members that attach through `name`, directly or transitively. The coordinator's name is empty.
pub fn list_descendants<'a>(members: &'a [Member], name: &str) -> Vec<&'a Member> {
    let mut descendants = Vec::<&Member>::new();
    let mut visited = BTreeSet::from([name]);
    let mut parent = Some(name);
    let mut next_index = 0;
    while let Some(via) = parent {
        descendants.extend(members.iter().filter(|member| member.via == via && visited.insert(&member.name)));
        parent = descendants.get(next_index).map(|member| member.name.as_str());
        next_index += 1;
    }
    descendants
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn descendants_are_transitive_and_cycles_terminate() {
        let links = [("city", ""), ("site", "city"), ("part", "site"), ("far", ""), ("a", "b"), ("b", "a")];
        let members =
            links.map(|(name, via)| Member { name: name.into(), via: via.into(), ..Member::default() });
        let names = |root| {
            list_descendants(&members, root).iter().map(|member| member.name.as_str()).collect::<Vec<_>>()
        };
        assert_eq!(names(""), ["city", "far", "site", "part"]);
        assert_eq!(names("city"), ["site", "part"]);
        assert_eq!(names("a"), ["b"]);
    }
}
