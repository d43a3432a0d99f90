//! Reads the data rows of many families: one statement for each table and way of naming its rows.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::{HashMap, HashMapExt, HashSet};
use futures_util::future::BoxFuture;
use rowgate_adapters::database::{Column, Lookup};
use rowgate_adapters::{Row, Value};
use smallvec::SmallVec;

use super::hierarchy::{self, SelfReference};
use super::probe::{self, Key};
use crate::Result;
use crate::mapping::{ChildrenBy, Member, Node, OnMissing};
use crate::sql::Session;
use crate::trigger_table::{Family, TriggerRow};

/// A family's data. With a fault, the root may still be there, and give the key and the amount.
#[derive(Debug, PartialEq)]
pub(super) struct Document {
    pub root: Option<Member>,
    pub fault: Option<String>,
}

pub(super) async fn read(
    session: &mut Session,
    root: &Node,
    families: &[Family],
    ignored: &[String],
    most_bytes: usize,
) -> Result<Vec<Document>> {
    let faults = families.iter().map(|family| check_tables(family, family.root(), &[root], ignored).err()).collect();
    let mut reader = Reader { session, families, faults, bytes_left: most_bytes };
    let wanted = (0..families.len()).map(|family| Wanted { family, rows: Rows::Named(vec![0]) }).collect();
    let roots = reader.members(root, wanted).await?;
    let document = |((mut members, fault), family): ((Vec<Member>, Option<String>), &Family)| match members.len() {
        0 | 1 => Document { root: members.pop(), fault },
        many => {
            let why =
                format!("it matches {many} rows of {}, and a message has one root", root.table.name.name.as_str());
            Document { root: None, fault: Some(blame(family.root(), &why)) }
        }
    };
    Ok(roots.into_iter().zip(reader.faults).zip(families).map(document).collect())
}

/// Marking a row as read that the message leaves out would lose it silently.
fn check_tables(family: &Family, row: &TriggerRow, nodes: &[&Node], ignored: &[String]) -> Result<(), String> {
    for child in row.children.iter().map(|&i| &family.0[i]) {
        let below: Vec<_> =
            nodes.iter().flat_map(|node| &node.children).filter(|node| node.table.name.matches(&child.table)).collect();
        if !below.is_empty() {
            check_tables(family, child, &below, ignored)?;
        } else if !ignored
            .iter()
            .any(|table| rowgate_adapters::database::Name::from(table.as_str()).matches(&child.table))
        {
            let why = format!(
                "the mapping has no table {:?} under {}; map it, or list it in `ignore`",
                child.table.trim(),
                row.table.trim()
            );
            return Err(blame(child, &why));
        }
    }
    Ok(())
}

fn blame(row: &TriggerRow, why: &str) -> String {
    row.rowkey.text().map_or(why.into(), |rowkey| format!("trigger row {rowkey}: {why}"))
}

/// The rows of one table that one parent needs.
struct Wanted {
    family: usize,
    rows: Rows,
}

enum Rows {
    /// By these trigger rows of the family.
    Named(Vec<usize>),
    /// By these values of the link.
    Linked(Key),
}

/// One key to look up for one [`Wanted`].
struct Probe {
    wanted: usize,
    /// The trigger rows that name this key; none for a link.
    named_by: Few,
    hits: usize,
}

/// A data row, and the probes that found it.
struct Found {
    wanted: usize,
    values: Row,
    probes: Few,
}

/// Positions, of which there is nearly always just one.
type Few = SmallVec<usize, 2>;

/// Keys with their probes, by the table's columns that they are for.
type Keys = BTreeMap<Vec<usize>, (Vec<Key>, Vec<usize>)>;

struct Reader<'a> {
    session: &'a mut Session,
    families: &'a [Family],
    /// The first fault of each family.
    faults: Vec<Option<String>>,
    bytes_left: usize,
}

impl Reader<'_> {
    /// For each of `wanted`, its rows in key order, with everything below them.
    fn members<'s>(&'s mut self, node: &'s Node, wanted: Vec<Wanted>) -> BoxFuture<'s, Result<Vec<Vec<Member>>>> {
        Box::pin(async move {
            let (mut probes, keys) = self.probes(node, &wanted);
            let mut found = self.fetch(node, &mut probes, &keys).await?;
            let self_reference = SelfReference::find(node);
            let nested_rows = self_reference.as_ref().map(|reference| remove_nested_rows(reference, &mut found));
            let mut below = Vec::new();
            for child in &node.children {
                let wanted = self.wanted_of(node, child, &found, &probes, &wanted);
                below.push(self.members(child, wanted).await?.into_iter());
            }
            let mut members: Vec<_> = wanted.iter().map(|_| Vec::new()).collect();
            for Found { wanted, values, .. } in found {
                let mut children: Vec<_> = below.iter_mut().filter_map(Iterator::next).collect();
                if self_reference.is_some() {
                    for (child, rows) in
                        node.children.iter().zip(&mut children).filter(|(child, _)| child.is_nested_in(node))
                    {
                        rows.retain(|member| !hierarchy::is_own_parent(node, &values, child, member));
                    }
                }
                members[wanted].push(Member::Present { values, children });
            }
            if let Some((reference, nested_rows)) = self_reference.zip(nested_rows) {
                for (index, rows) in nested_rows {
                    if let Err(reason) = reference.check_all_are_nested(&members[index], &rows) {
                        self.faults[wanted[index].family].get_or_insert(reason);
                    }
                }
            }
            for (columns, (keys, numbers)) in keys {
                for (key, probe) in
                    keys.into_iter().zip(numbers.into_iter().map(|n| &probes[n])).filter(|(_, probe)| probe.hits == 0)
                {
                    members[probe.wanted].extend(self.gone(node, &columns, key, probe, wanted[probe.wanted].family));
                }
            }
            Ok(members)
        })
    }

    fn probes(&mut self, node: &Node, wanted: &[Wanted]) -> (Vec<Probe>, Keys) {
        let most = wanted.iter().map(|own| if let Rows::Named(named) = &own.rows { named.len() } else { 1 }).sum();
        let (mut probes, mut keys) = (Vec::<Probe>::with_capacity(most), Keys::new());
        let link: Vec<_> =
            node.link.iter().filter_map(|(column, _)| node.table.position(column.name.as_str())).collect();
        let mut add = |probes: &mut Vec<Probe>, wanted, columns: &[usize], key, named_by| {
            // Nearly always, all keys are for the same columns.
            let room = if probes.is_empty() { most } else { 0 };
            let (keys, numbers) = match keys.get_mut(columns) {
                Some(known) => known,
                None => keys.entry(columns.into()).or_insert((Vec::with_capacity(room), Vec::with_capacity(room))),
            };
            keys.push(key);
            numbers.push(probes.len());
            probes.push(Probe { wanted, named_by, hits: 0 });
        };
        let (mut columns_by_name, mut seen) = (HashMap::new(), HashMap::new());
        for (w, Wanted { family, rows }) in wanted.iter().enumerate() {
            let named = match rows {
                Rows::Linked(key) => {
                    match probe::link_values(node, key) {
                        Ok(Some(key)) => add(&mut probes, w, &link, key, Few::new()),
                        Ok(None) => {}
                        Err(why) => drop(self.faults[*family].get_or_insert(why)),
                    }
                    continue;
                }
                Rows::Named(named) => named,
            };
            seen.clear();
            for (&at, row) in named.iter().map(|at| (at, &self.families[*family].0[*at])) {
                let columns = columns_by_name
                    .entry(row.key_name.as_str())
                    .or_insert_with(|| probe::key_columns(node, &row.key_name).map(Rc::<[usize]>::from));
                match columns.clone().and_then(|columns| Ok((probe::key_values(node, &columns, &row.key)?, columns))) {
                    Err(why) => drop(self.faults[*family].get_or_insert_with(|| blame(row, &why))),
                    // Each line's trigger row may name the order's number, and so all the lines.
                    Ok((key, columns)) => match *seen.entry((columns.clone(), key.clone())).or_insert(probes.len()) {
                        known if known < probes.len() => probes[known].named_by.push(at),
                        _ => add(&mut probes, w, &columns, key, Few::from([at])),
                    },
                }
            }
        }
        (probes, keys)
    }

    /// The rows that the probes find, grouped by what wants them, in key order, each once.
    async fn fetch(&mut self, node: &Node, probes: &mut [Probe], keys: &Keys) -> Result<Vec<Found>> {
        let (mut found, columns) = (Vec::new(), Vec::from_iter(&node.columns));
        let computed = Some(node.expressions.join(", ")).filter(|list| !list.is_empty());
        for (by, (keys, numbers)) in keys {
            let by: Vec<&Column> = by.iter().map(|&i| &node.table.columns[i]).collect();
            let lookup = Lookup {
                max_bytes: self.bytes_left,
                computed: computed.as_deref(),
                ..Lookup::new(&node.table.name, &by, &columns)
            };
            found.reserve(keys.len());
            let keep = |position: usize, values: Row| {
                let probe = numbers[position];
                probes[probe].hits += 1;
                self.bytes_left = self.bytes_left.saturating_sub(values.iter().map(Value::size).sum());
                found.push(Found { wanted: probes[probe].wanted, values, probes: Few::from([probe]) });
            };
            self.session.lookup_each(lookup, keys, keep).await?;
        }
        found.sort_by(|a, b| a.wanted.cmp(&b.wanted).then_with(|| in_key_order(node, &a.values, &b.values)));
        found.dedup_by(|next, kept| {
            let same = !node.key.is_empty()
                && next.wanted == kept.wanted
                && next.values == kept.values
                && !kept.probes.contains(&next.probes[0]);
            if same {
                kept.probes.append(&mut next.probes);
            }
            same
        });
        Ok(found)
    }

    /// What each found row needs of the table `child`.
    fn wanted_of(
        &mut self,
        node: &Node,
        child: &Node,
        found: &[Found],
        probes: &[Probe],
        parents: &[Wanted],
    ) -> Vec<Wanted> {
        let families = self.families;
        let named_under = |probe: &Probe| -> Vec<usize> {
            let rows = &families[parents[probe.wanted].family].0;
            let children = probe.named_by.iter().flat_map(|&at| &rows[at].children).copied();
            children.filter(|&at| child.table.name.matches(&rows[at].table)).collect()
        };
        let named: Vec<_> = probes.iter().map(named_under).collect();
        let wanted = |row: &Found| {
            let family = parents[row.wanted].family;
            let linked = || {
                Rows::Linked(
                    child.link.iter().map(|(_, i)| node.columns[*i].ty.unpadded(row.values[*i].clone())).collect(),
                )
            };
            // A trigger row that stands for several rows cannot say which of them its children belong to.
            let ambiguous = row.probes.iter().find(|&&n| probes[n].hits > 1 && !named[n].is_empty());
            let rows = match (child.by, ambiguous) {
                (ChildrenBy::Link, _) => linked(),
                (_, Some(_)) if child.is_linked() => linked(),
                (_, Some(&n)) => {
                    let why = format!(
                        "its parent stands for several rows, so {} needs a foreign key or `on`",
                        child.table.name.name.as_str()
                    );
                    self.faults[family].get_or_insert_with(|| blame(&families[family].0[named[n][0]], &why));
                    Rows::Named(vec![])
                }
                (ChildrenBy::Either, None)
                    if !child.link.is_empty() && row.probes.iter().all(|&n| named[n].is_empty()) =>
                {
                    linked()
                }
                (_, None) => Rows::Named(row.probes.iter().flat_map(|&n| &named[n]).copied().collect()),
            };
            Wanted { family, rows }
        };
        found.iter().map(wanted).collect()
    }

    /// What stands for a row that a trigger row names and that is not there.
    fn gone(&mut self, node: &Node, columns: &[usize], key: Key, probe: &Probe, family: usize) -> Option<Member> {
        let row = &self.families[family].0[*probe.named_by.first()?];
        if node.on_missing == OnMissing::Fail {
            let why = format!(
                "{} has no row with {} = {}",
                row.table.trim(),
                row.key_name.trim(),
                row.key.text().unwrap_or_default()
            );
            self.faults[family].get_or_insert_with(|| blame(row, &why));
            return None;
        }
        Some(Member::Deleted {
            key: columns.iter().map(|&i| node.table.columns[i].name.as_str().into()).zip(key).collect(),
        })
    }
}

/// Removes the rows whose parent was found along with them, and returns them by the index of their [`Wanted`].
fn remove_nested_rows(reference: &SelfReference<'_>, found: &mut Vec<Found>) -> HashMap<usize, Vec<Row>> {
    let ids: HashSet<_> = found.iter().map(|row| (row.wanted, reference.get_id(&row.values))).collect();
    let is_nested =
        |row: &mut Found| reference.get_parent_id(&row.values).is_some_and(|id| ids.contains(&(row.wanted, id)));
    let mut removed = HashMap::<_, Vec<_>>::new();
    for row in found.extract_if(.., is_nested) {
        removed.entry(row.wanted).or_default().push(row.values);
    }
    removed
}

/// By position and key, and then by everything, so that the order never depends on the database's plan.
fn in_key_order(node: &Node, a: &Row, b: &Row) -> Ordering {
    let mut orders = node.position.iter().chain(&node.key).copied().chain(0..a.len()).map(|i| a[i].key_order(&b[i]));
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}
