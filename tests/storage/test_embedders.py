"""Each embedder gets the text that it expects, and no more than it reads."""

import io
import json
import random
from pathlib import Path

import pytest
from fastembed import TextEmbedding
from langchain_aws import BedrockEmbeddings
from langchain_ollama import OllamaEmbeddings
from msgspec.structs import replace

from langgraph_amem import reindex
from langgraph_amem.storage import local_models
from langgraph_amem.storage.embedding import Embedder
from langgraph_amem.storage.local_models import DEFAULT_MODEL, LocalModel, prefixes_of
from langgraph_amem.storage.vectors import texts_of
from langgraph_amem.store.amem_store import internals_of
from langgraph_amem.text.passages import split
from tests.support.fakes import WordEmbeddings
from tests.support.provider_errors import Mock, Reply

AL = ("memories", "al")
CHINESE = "".join(f"第{number}天我们沿着河边散步，看见很多白色的鸟。" for number in range(45))
E5 = "intfloat/multilingual-e5-large"


@pytest.fixture
def read(monkeypatch):
    """Serves every fastembed name with the default model, cut to 128 tokens. Lists its inputs."""
    real, texts = local_models._load(DEFAULT_MODEL), []

    class Narrow:
        def passage_embed(self, given, **options):
            texts.extend(given)
            return real.passage_embed(given, **options)

        def query_embed(self, text):
            texts.append(text)
            return real.query_embed(text)

        def token_count(self, text):
            return min(128, real.token_count(text))

    monkeypatch.setattr(local_models, "_load", lambda name: Narrow())
    return texts


def test_a_model_has_prefixes_exactly_if_fastembed_says_that_it_needs_them():
    for model in TextEmbedding.list_supported_models():
        _, _, advice = model["description"].partition("Prefixes for queries/documents: ")
        if advice:
            assert any(prefixes_of(model["model"])) != advice.startswith("not "), model["model"]


def test_a_new_store_adds_the_prefixes(open_store, read):
    store = open_store(embeddings=E5, worker=False)
    read.clear()
    store.remember(AL, "My locker is 214")
    store.search(AL, query="Which locker?")
    assert read[:2] == ["passage: My locker is 214", "query: Which locker?"]


@pytest.fixture
def ollama(monkeypatch):
    """A loopback Ollama that embeds by counting words."""

    def answer(request):
        return Reply(200, {"embeddings": WordEmbeddings().embed_documents(request["input"])})

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = Mock()
    server.answer = answer
    yield server
    server.stop()


class Prefixing(OllamaEmbeddings):
    def embed_query(self, text):
        return super().embed_query(f"search_query: {text}")


@pytest.mark.parametrize(
    ("client", "model", "passage", "query"),
    [
        (OllamaEmbeddings, "nomic-embed-text:latest", "search_document: ", "search_query: "),
        (OllamaEmbeddings, "someone/multilingual-e5-large:f16", "passage: ", "query: "),
        (OllamaEmbeddings, "multilingual-e5-large-instruct", "", ""),
        (Prefixing, "nomic-embed-text", "", "search_query: "),
    ],
)
def test_a_langchain_embedder_gets_each_prefix_once(
    open_store, ollama, client, model, passage, query
):
    store = open_store(embeddings=client(model=model, base_url=ollama.url), worker=False)
    ollama.requests.clear()
    store.remember(AL, "My locker is 214")
    store.search(AL, query="Which locker?")
    sent = [text for request in ollama.requests for text in request["input"]]
    assert sent[:2] == [f"{passage}My locker is 214", f"{query}Which locker?"]


def test_a_store_whose_langchain_embedder_got_no_prefixes_goes_on_so(open_store, ollama, tmp_path):
    open_store(tmp_path, embeddings=WordEmbeddings()).close()
    nomic = OllamaEmbeddings(model="nomic-embed-text", base_url=ollama.url)
    open_store(tmp_path, embeddings=nomic, worker=False).remember(AL, "My locker is 214")
    assert ollama.requests[-1]["input"] == ["My locker is 214"]


def test_a_store_built_without_prefixes_or_a_window_goes_on_so_until_reindexed(
    open_store, read, tmp_path
):
    open_store(tmp_path, embeddings=E5).close()
    marker = json.loads((tmp_path / "amem.json").read_text())
    kept = {
        name: marker["embedder"][name] for name in ("name", "loadable", "dims", "floor", "probe")
    }
    (tmp_path / "amem.json").write_text(json.dumps({**marker, "format": 1, "embedder": kept}))
    with open_store(tmp_path, embeddings=E5, worker=False) as store:
        read.clear()
        store.remember(AL, CHINESE, key="walk")
        assert store.search(AL, query="河边")[0].key == "walk"
        assert read[:2] == [CHINESE[:1000], "河边"]
    reindex(tmp_path, embeddings=E5)
    store = open_store(tmp_path, embeddings=E5, worker=False)
    assert store.search(AL, query="河边")[0].key == "walk"
    assert "query: 河边" in read
    assert internals_of(store).reader.window == 128


def test_all_of_a_note_is_read_by_a_model_with_a_small_window(open_store, read):
    real = LocalModel(DEFAULT_MODEL)  # The fixture has narrowed it.
    store = open_store(embeddings="sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2")
    read.clear()
    store.remember(AL, CHINESE[:900], reply=CHINESE[::-1], key="walk")
    assert store.flush(60)
    assert max(map(real._model.token_count, read)) < 128
    records = internals_of(store).reader
    [passages] = records.passages([records.get(AL, "walk")])
    for whole, parts in ((CHINESE[:900], passages.text), (CHINESE[::-1], passages.reply)):
        assert "".join(part.text for part in parts) == whole
        assert all(part.vector for part in parts)


def test_the_default_models_window_leaves_english_chat_as_it_was(store):
    prose = "We walked along the river for 3 hours, and saw a heron; it didn't move. " * 40
    store.remember(AL, prose, reply=prose, key="walk")
    records = internals_of(store).reader
    note = replace(records.get(AL, "walk"), deep=True)
    assert records.window == 512
    assert texts_of(note, records.window) == texts_of(note, 0)


@pytest.mark.parametrize("window", [0, 13, 64, 128, 512])
def test_passages_lose_nothing_but_spaces(window):
    rng = random.Random(window)
    text = "".join(rng.choices(["word ", "猫", "。", "\n", "слово ", "1234", ". "], k=2_000))
    assert "".join("".join(split(text, window)).split()) == "".join(text.split())


def test_a_model_that_keeps_queries_apart_from_passages_has_a_floor_for_each():
    class Asymmetric(WordEmbeddings):
        def embed_documents(self, texts):
            return [self.embed_query(f"{text}{' passage' * 6}") for text in texts]

    embedder = Embedder(Asymmetric(512))
    notes = embedder.documents(["Taxes are due in April", "My greyhound hurt his paw"])
    unrelated, related = notes @ embedder.query("greyhound paw")
    assert embedder.closeness(related) < 0  # On the scale of two notes it would be unrelated.
    assert abs(embedder.query_closeness(unrelated)) < 0.1 < embedder.query_closeness(related)
    assert Embedder(WordEmbeddings()).profile.query_floor is None


class BedrockRuntime:
    """Stands in for the AWS client behind the real LangChain class."""

    def invoke_model(self, body, **request):
        vectors = WordEmbeddings().embed_documents(json.loads(body)["texts"])
        return {"body": io.BytesIO(json.dumps({"embeddings": vectors}).encode())}


@pytest.mark.parametrize("wrapped", [False, True], ids=["known by name", "behind a function"])
def test_cohere_on_bedrock_gets_no_more_than_it_takes(open_store, wrapped):
    cohere = BedrockEmbeddings(client=BedrockRuntime(), model_id="cohere.embed-english-v3")
    with pytest.raises(ValueError, match="2048"):
        cohere.embed_documents(["x" * 2_049])
    store = open_store(embeddings=cohere.embed_documents if wrapped else cohere, worker=False)
    store.put(("files",), "report", {"text": "quarterly report " * 500})
    assert store.search(("files",), query="quarterly report")[0].score > 0.9


def test_models_are_cached_in_the_users_cache_folder(monkeypatch, tmp_path):
    def folder(name, cache_dir=None):
        if cache_dir:
            Path(cache_dir).mkdir(parents=True)
        return cache_dir

    monkeypatch.delenv("FASTEMBED_CACHE_PATH", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert local_models.load_cached(folder, "any") == str(tmp_path / "langgraph-amem/models")
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))  # No folder can be made there.
    assert local_models.load_cached(folder, "any") is None
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    monkeypatch.setenv("FASTEMBED_CACHE_PATH", str(tmp_path / "chosen"))
    assert local_models.load_cached(folder, "any") is None
