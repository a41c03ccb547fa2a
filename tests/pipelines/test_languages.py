from tests.corpora import write

FILES = {
    "four.txt": "Le four est allumé chaque jeudi matin. La cuisson dure près de douze heures.",
    "kiln.txt": "The kiln is lit on Thursdays, by Señor Muñoz of the Café Müller.",
    "words.txt": "- `SQLCA`\n- `SQLCODE`\n- `SQLSTATE`\n| db.m5.large | 64 | 16 |",
}
FRENCH = "Écris une question sur le texte suivant, puis donne sa réponse en quelques mots : {text}"


def test_a_document_in_another_language_than_the_prompts_is_named(bake, tmp_path, store, caplog):
    corpus = write(tmp_path / "corpus", FILES)
    bake(corpus, store, dry_run=True)
    assert "such as four.txt (fr);" in caplog.text
    caplog.clear()
    bake(corpus, store, {"augment.prompts.question": FRENCH}, dry_run=True)
    bake(corpus, store, {"source.never_bake": ["four.txt"]}, dry_run=True)
    assert "English" not in caplog.text
