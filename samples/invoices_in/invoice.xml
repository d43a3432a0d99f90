<?xml version="1.0" encoding="UTF-8"?>
<Invoice xmlns="urn:oasis:names:specification:ubl:schema:xsd:Invoice-2"
    xmlns:a="urn:oasis:names:specification:ubl:schema:xsd:CommonAggregateComponents-2"
    xmlns:b="urn:oasis:names:specification:ubl:schema:xsd:CommonBasicComponents-2">
  <b:ID>F-1001</b:ID>
  <b:IssueDate>2027-01-04</b:IssueDate>
  <b:Note>The mapping has no place for this, and passes over it.</b:Note>
  <a:InvoiceLine><b:LineExtensionAmount currencyID="SEK">1200.00</b:LineExtensionAmount></a:InvoiceLine>
  <a:InvoiceLine><b:LineExtensionAmount currencyID="SEK">49.50</b:LineExtensionAmount></a:InvoiceLine>
</Invoice>
