//! Judges a run by what the ERP holds and what the targets got. It shares no code with rowgate.

use std::collections::{BTreeMap, HashMap};

use crate::rig::{Consumer, Message, Session, World};

#[derive(Debug, Clone, Copy, PartialEq)]
struct Change {
    order: i64,
    version: i64,
}

#[derive(Clone)]
pub struct Evidence {
    /// What the ERP holds at the end.
    latest: BTreeMap<i64, i64>,
    /// Each request's id and message, in the order of arrival.
    requests: Vec<(String, Message)>,
    /// The rows that the `sql` service has written, in that order.
    effects: Vec<Change>,
    /// How many records the ledger calls done, for each of the two services.
    done: Vec<usize>,
}

fn changes(session: &mut Session, query: &str) -> Vec<Change> {
    let change = |line: &String| {
        line.split_once(' ').map(|(a, b)| Change { order: a.parse().unwrap(), version: b.parse().unwrap() })
    };
    session.lines(query).iter().flat_map(change).collect()
}

impl Evidence {
    pub fn gather(world: &mut World, consumer: &Consumer) -> Self {
        let latest = changes(&mut world.erp, "SELECT order_no, note FROM order_head");
        let done = world.ledger.lines("SELECT SUM(NML_CNT) FROM PO_CC_SUMR WHERE CC_ID <> 'PAY' GROUP BY CC_ID");
        Self {
            latest: latest.iter().map(|change| (change.order, change.version)).collect(),
            requests: consumer.requests().iter().map(|request| (request.id().into(), request.message())).collect(),
            effects: changes(&mut world.erp, "SELECT order_no, version FROM booked ORDER BY turn"),
            done: done.iter().map(|count| count.parse().unwrap()).collect(),
        }
    }

    pub fn check(&self) -> Result<(), String> {
        // Like a consumer that honours Idempotency-Key.
        let (mut by_id, mut delivered) = (HashMap::new(), Vec::new());
        for (id, message) in &self.requests {
            match by_id.insert(id, message) {
                _ if message.texts("lines/line/item") != [message.text("note"); 2] => {
                    return Err(format!("torn: {id}"));
                }
                Some(earlier) if earlier != message => return Err(format!("two messages with one id: {id}")),
                Some(_) => {}
                None => {
                    delivered.push(Change { order: message.order_no(), version: message.text("note").parse().unwrap() })
                }
            }
        }
        self.check_history(&delivered)?;
        self.check_history(&self.effects)?;
        match [delivered.len(), self.effects.len()] {
            got if self.done == got && got[0] == got[1] => Ok(()),
            got => Err(format!("miscounted: the ledger has {:?}, the targets {got:?}", self.done)),
        }
    }

    fn check_history(&self, history: &[Change]) -> Result<(), String> {
        let mut last = BTreeMap::new();
        for change in history {
            match last.insert(change.order, change.version) {
                Some(earlier) if earlier == change.version => return Err(format!("twice: {change:?}")),
                Some(earlier) if earlier > change.version => return Err(format!("out of order: {change:?}")),
                _ => {}
            }
        }
        let lost = self.latest.iter().find(|(order, version)| last.get(order) != Some(version));
        lost.map_or(Ok(()), |lost| Err(format!("lost: {lost:?}")))
    }

    pub fn assert_planted_faults_are_caught(&self) {
        let caught = |verdict: &str, plant: fn(&mut Self)| {
            let mut planted = self.clone();
            plant(&mut planted);
            assert!(planted.check().is_err_and(|why| why.starts_with(verdict)), "{verdict}: {:?}", planted.check());
        };
        caught("lost", |own| own.effects.truncate(own.effects.len() - 1));
        caught("lost", |own| own.requests.retain(|(_, message)| message.order_no() != 1));
        caught("twice", |own| own.effects.insert(0, own.effects[0]));
        caught("twice", |own| own.requests.insert(0, ("another id".into(), own.requests[0].1.clone())));
        caught("out of order", |own| own.effects.insert(0, Change { version: i64::MAX, ..own.effects[0] }));
        caught("torn", |own| own.requests[0].1.children[2].text = Some("-1".into()));
        caught("miscounted", |own| own.done[0] += 1);
    }
}
