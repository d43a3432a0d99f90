<?xml version="1.0" encoding="UTF-8"?>
<!-- Only the elements that the sample reads. -->
<Document xmlns="urn:iso:std:iso:20022:tech:xsd:pain.001.001.09">
  <CstmrCdtTrfInitn>
    <GrpHdr><MsgId>RUN-1</MsgId><NbOfTxs>2</NbOfTxs><CtrlSum>1299.95</CtrlSum></GrpHdr>
    <PmtInf>
      <Dbtr><Nm>Norra Bygg</Nm></Dbtr>
      <CdtTrfTxInf><Amt><InstdAmt Ccy="SEK">1200.00</InstdAmt></Amt><Cdtr><Nm>Fjord &amp; Field AB</Nm></Cdtr></CdtTrfTxInf>
      <CdtTrfTxInf><Amt><InstdAmt Ccy="SEK">99.95</InstdAmt></Amt><Cdtr><Nm>Åre Snickeri</Nm></Cdtr></CdtTrfTxInf>
    </PmtInf>
  </CstmrCdtTrfInitn>
</Document>
