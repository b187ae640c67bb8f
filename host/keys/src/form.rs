//! The forms of a key, and which of them a backend accepts.

/// The kind of file that a key's points come from. A backend that accepts `Derived` also accepts
/// `Prepared` and `Params`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum KeyForm {
    /// A `.params` file.
    Params,
    /// A prepared file that holds the same points as a `.params` file.
    Prepared,
    /// A prepared file that holds a [`DerivedKey`](proofbay_plugin_api::DerivedKey).
    Derived,
    /// A file of another program that holds a [`CosetKey`](proofbay_plugin_api::CosetKey), as a `.zkey` does.
    Coset,
    /// A prepared file that holds the same points as a [`Self::Coset`] file.
    PreparedCoset,
}

impl KeyForm {
    /// Whether the points come from a prepared file.
    pub fn is_prepared(self) -> bool {
        !matches!(self, Self::Params | Self::Coset)
    }

    /// Whether the points are those of a coset key.
    pub fn is_coset(self) -> bool {
        matches!(self, Self::Coset | Self::PreparedCoset)
    }
}

/// The forms of key that a backend accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyForms {
    /// The best form that the backend accepts, in the order [`KeyForm::Params`],
    /// [`KeyForm::Prepared`], [`KeyForm::Derived`]. It accepts the earlier forms too.
    pub best: KeyForm,
    /// Whether the backend accepts coset keys.
    pub has_coset: bool,
}

impl KeyForms {
    /// Every form, which is what proofbay's own backends accept.
    pub const ALL: Self = Self { best: KeyForm::Derived, has_coset: true };

    /// Whether the backend accepts `form`.
    pub fn contains(self, form: KeyForm) -> bool {
        if form.is_coset() { self.has_coset } else { form <= self.best }
    }
}
