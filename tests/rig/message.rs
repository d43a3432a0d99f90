//! A message as a parser other than rowgate's reads it.

/// Names are matched in any case, since Oracle's catalog is in capitals.
#[derive(Debug, Clone, PartialEq)]
pub struct Message {
    pub name: String,
    /// `None` if it is nil.
    pub text: Option<String>,
    pub deleted: bool,
    pub children: Vec<Message>,
}

impl Message {
    pub fn parse(xml: &str) -> Self {
        Self::of(roxmltree::Document::parse(xml).unwrap().root_element())
    }

    fn of(node: roxmltree::Node<'_, '_>) -> Self {
        let nil = node.attribute(("http://www.w3.org/2001/XMLSchema-instance", "nil")) == Some("true");
        Self {
            name: node.tag_name().name().into(),
            text: (!nil).then(|| node.text().unwrap_or_default().into()),
            deleted: node.attribute("action") == Some("delete"),
            children: node.children().filter(roxmltree::Node::is_element).map(Self::of).collect(),
        }
    }

    /// The elements at `path`, in document order.
    pub fn all(&self, path: &str) -> Vec<&Self> {
        path.split('/').fold(vec![self], |found, name| {
            found
                .into_iter()
                .flat_map(|element| &element.children)
                .filter(|child| child.name.eq_ignore_ascii_case(name))
                .collect()
        })
    }

    pub fn texts(&self, path: &str) -> Vec<&str> {
        self.all(path).iter().map(|element| element.text.as_deref().unwrap_or("(nil)")).collect()
    }

    #[track_caller]
    pub fn text(&self, path: &str) -> &str {
        let texts = self.texts(path);
        assert_eq!(texts.len(), 1, "{path} in {self:?}");
        texts[0]
    }

    pub fn order_no(&self) -> i64 {
        self.text("order_no").parse().unwrap()
    }
}
